// Which time, processes and threads a selection stands for.
import { formatDuration, formatMoment } from "../../shared";
import type { Range, Store } from "../store";
import { plural, shortName } from "../text";

export interface Scope {
  query: { from: number; to: number; pids?: string; tids?: string };
  inWords: string;
  /** The selection leaves out some rows that are shown. */
  isNarrowed: boolean;
}

/**
 * A thread's row stands for the thread, and any other row of a process for the process. A row of the system, such as a
 * CPU's, stands for all that the filter shows. With no range, so does the whole trace.
 */
export function scopeOf(store: Store, range: Range | undefined): Scope {
  const { from, to } = range ?? { from: 0, to: store.outline.duration };
  const when = `${formatDuration(to - from)} from ${formatMoment(from)}`;
  const rows = store.rows.filter((row) => range?.rows?.has(row.key) && store.passes(row));
  if (rows.length === 0 || rows.some((row) => row.group.pid === undefined)) {
    return { query: { from, to, pids: store.state.only.join() }, inWords: when, isNarrowed: false };
  }
  const processes = new Map(rows.filter((row) => row.tid === undefined).map(({ group }) => [group.pid, group.name]));
  const ofThreads = rows.filter((row) => !processes.has(row.group.pid));
  const threads = new Map(ofThreads.map((row) => [row.tid, row.key.startsWith("thread") ? row.name : ""]));
  const describe = (names: Map<unknown, string>, one: string, many: string) => {
    const [first] = names.values();
    if (names.size === 1 && first) return `the ${one} ${shortName(first)}`;
    return names.size > 0 && plural(names.size, one, many);
  };
  const who = [describe(processes, "process", "processes"), describe(threads, "thread", "threads")].filter(Boolean);
  return {
    query: { from, to, pids: [...processes.keys()].join(), tids: [...threads.keys()].join() },
    inWords: `${when}, in ${who.join(" and ")}`,
    isNarrowed: true,
  };
}
