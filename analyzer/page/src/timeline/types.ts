// The server's answers; analyzer/web/src/answers makes them. Times are nanoseconds after the trace's start.

export type Kind =
  | "loss"
  | "activity"
  | "frames"
  | "cpu"
  | "irq"
  | "state"
  | "samples"
  | "slices"
  | "async"
  | "plugin_slices"
  | "log"
  | "heap"
  | "counter";

export interface Lane {
  kind: Kind;
  group: number;
  name: string;
  source: string;
  depth: number;
  unit?: string;
  cpu?: number;
  tid?: number;
  itid?: number;
  /** When its source began and ceased to watch. */
  known?: [from: number, to: number];
}

export interface Group {
  name: string;
  pid?: number;
  end?: number;
  is_open: boolean;
}

export interface Outline {
  name: string;
  /** As text, since it may not fit a number. */
  start_ts: string;
  duration: number;
  groups: Group[];
  lanes: Lane[];
  events: string[];
  has_on_cpu: boolean;
  has_off_cpu: boolean;
  has_heap: boolean;
  late_frames: number;
  losses: number;
}

export interface Stretch {
  from: number;
  to: number;
}

/** One span, or all the short ones of a pixel. Then the label and the row are those of the one that stands for all. */
export type Mark = [start: number, dur: number, label: number, row: number, count: number, busyPercent: number];
export type Label = [text: string, tone: number | string];
/** A counter's values in one pixel. */
export type Swing = [time: number, least: number, greatest: number, last: number];

export interface Content {
  id: number;
  first_depth?: number;
  lines?: Mark[][];
  bounds?: [number, number];
  swings?: Swing[];
}

export interface Window {
  lanes: Content[];
  labels: Label[];
}

export interface Item {
  lane: number;
  depth: number;
  row: number;
  start: number;
  dur: number;
}

export interface Wakeup {
  time: number;
  delay: number | null;
  waker: string | null;
  waker_state: Item | null;
}

export interface Times {
  running_ns: number;
  runnable_ns: number;
  sleeping_ns: number;
  blocked_ns: number;
}

export interface SliceTotal {
  name: string;
  meaning: string | null;
  count: number;
  total_ns: number;
  self_ns: number;
  max_ns: number;
}

export interface Task {
  id: number;
  name: string;
}

export interface Verdict extends Times {
  is_late: boolean;
  budget_ns: number;
  in_words: string;
  slices: SliceTotal[];
  waits: { waker: Task | null; waker_slice: string | null; ns: number }[];
  rivals: { thread: Task; threads: number; ns: number }[];
  stacks: { functions: string[]; is_off_cpu: boolean; ns: number; usual_ns: number }[];
}

export interface Details {
  item: Item;
  title: string;
  ts: string;
  /** A number is a duration. */
  facts: { name: string; value: string | number; link?: Item }[];
  tid: number | null;
  wakeup: Wakeup | null;
  frame: Verdict | null;
  stack: [name: string, binary: string][];
  previous: Item | null;
  next: Item | null;
}

export interface Listing<Row> {
  total: number;
  rows: Row[];
}
