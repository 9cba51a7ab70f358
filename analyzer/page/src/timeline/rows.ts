// The rows of the timeline. A row is a group's heading, a thread with all its lanes, or any other one lane.
import type { Group, Kind, Lane, Outline } from "./types";

/** A lane's place in its row. */
export interface Strip {
  id: number;
  lane: Lane;
  /** From the top of the row. */
  top: number;
  lineHeight: number;
  lines: number;
}

export interface Row {
  key: string;
  name: string;
  groupId: number;
  group: Group;
  isHeading: boolean;
  /** Its lanes, by id. */
  lanes: number[];
  tid?: number;
  /** The most lines that one of its lanes has. With more than one, it can be folded. */
  depth: number;
}

export interface PlacedRow extends Row {
  top: number;
  height: number;
  strips: Strip[];
  /** A heading's group is closed, or a row shows only its first line of slices. */
  isShut: boolean;
}

const LINE_HEIGHTS: Partial<Record<Kind, number>> = {
  activity: 10,
  frames: 20,
  cpu: 20,
  state: 14,
  samples: 8,
  heap: 36,
  counter: 32,
};
const USUAL_LINE_HEIGHT = 18;
const PADDING = 3;
const LEAST_HEIGHT = 26;
/** A deeper row begins folded. */
const DEEPEST_UNFOLDED = 24;

const OF_THREAD: readonly Kind[] = ["state", "samples", "slices"];

export function isCounter(lane: Lane): boolean {
  return lane.kind === "counter" || lane.kind === "heap";
}

export function rowsOf({ groups, lanes }: Outline): Row[] {
  const rows: Row[] = [];
  lanes.forEach((lane, id) => {
    const group = groups[lane.group];
    if (!group) return;
    const common = { groupId: lane.group, group };
    if (rows.at(-1)?.groupId !== lane.group) {
      rows.push({ ...common, key: `group ${lane.group}`, name: group.name, isHeading: true, lanes: [], depth: 0 });
    }
    const key = OF_THREAD.includes(lane.kind) ? `thread ${lane.group} ${lane.itid} ${lane.tid}` : `lane ${id}`;
    let row = rows.at(-1);
    if (!row || (row.key !== key && lane.kind !== "activity")) {
      row = { ...common, key, name: lane.name, isHeading: false, lanes: [], tid: lane.tid, depth: 0 };
      rows.push(row);
    }
    row.lanes.push(id);
    row.depth = Math.max(row.depth, lane.depth);
  });
  return rows;
}

/** The keys of the rows that are shut at first. */
export function shutAtFirst(rows: Row[]): Set<string> {
  const isShut = (row: Row) => (row.isHeading ? !row.group.is_open : row.depth > DEEPEST_UNFOLDED);
  return new Set(rows.filter(isShut).map((row) => row.key));
}

/** Stacks the rows, each as tall as its lanes need. */
export function place(rows: Row[], lanes: Lane[], shut: ReadonlySet<string>): PlacedRow[] {
  let top = 0;
  return rows.map((row) => {
    const isShut = shut.has(row.key);
    const strips: Strip[] = [];
    let used = 0;
    for (const id of row.lanes) {
      const lane = lanes[id];
      if (!lane) continue;
      const lineHeight = LINE_HEIGHTS[lane.kind] ?? USUAL_LINE_HEIGHT;
      const lines = isShut ? 1 : Math.max(lane.depth, 1);
      strips.push({ id, lane, top: used, lineHeight, lines });
      used += lines * lineHeight;
    }
    const height = Math.max(used + 2 * PADDING, LEAST_HEIGHT);
    for (const strip of strips) strip.top += Math.floor((height - used) / 2);
    top += height;
    return { ...row, top: top - height, height, strips, isShut };
  });
}

export function heightOf(rows: PlacedRow[]): number {
  const last = rows.at(-1);
  return last ? last.top + last.height : 0;
}

/** How many of a sorted list's items come before the first for which `holds` is false. */
export function countWhile<T>(items: readonly T[], holds: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (holds(items[middle] as T)) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function rowsBetween(rows: PlacedRow[], top: number, bottom: number): PlacedRow[] {
  return rows.slice(
    countWhile(rows, (row) => row.top + row.height <= top),
    countWhile(rows, (row) => row.top <= bottom),
  );
}

/** The depths of a strip that lie between two heights: the first, and the one after the last. */
export function depthsBetween(row: PlacedRow, strip: Strip, top: number, bottom: number): [number, number] {
  const depthAt = (y: number) => (y - row.top - strip.top) / strip.lineHeight;
  const within = (depth: number) => Math.min(Math.max(depth, 0), strip.lines);
  return [within(Math.floor(depthAt(top))), within(Math.ceil(depthAt(bottom)))];
}
