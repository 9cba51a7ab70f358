// Views of the server's answers. Times are nanoseconds after the trace's start.
import type { Content as Sent, Window as SentWindow, ThreadRow } from "./types";

export interface Stretch {
  from: number;
  to: number;
}

/** A lane's part of a window: lines of marks, or a counter's swings. */
export type Content = { id: number } & Partial<Extract<Sent, { lines: unknown }> & Extract<Sent, { swings: unknown }>>;
/** One span, or all the short ones of a pixel. Then the label and the row are those of the one that stands for all. */
export type Mark = [start: number, dur: number, label: number, row: number, count: number, busyPercent: number];
export type Times = Pick<ThreadRow, "running_ns" | "runnable_ns" | "sleeping_ns" | "blocked_ns">;
export type Window = Omit<SentWindow, "lanes"> & { lanes: Content[] };
