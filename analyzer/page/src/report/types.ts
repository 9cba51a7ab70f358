// Generated from the Rust types. `UPDATE_DOCS=1 scripts/test the_page_has_these_types` writes it.

export type Data = { recording: Recording,
/**
 * `None` when they were not asked for.
 */
sources: Array<Source> | null, listings: Array<Listing> | null,
/**
 * For each library that lacks some listings, why.
 */
unlisted: Array<[number, string]>, libraries: Array<Text>, functions: Array<[Text, number]>, files: Array<Text>, sites: Array<SiteRow>,
/**
 * By stack: how far back its caller's stack is, or 0. That compresses much better than its index.
 */
callers_back: Array<number>, innermost: Array<number>, threads: Array<[number, number, Text]>, measures: Array<Measure>, };

export type Instruction = {
/**
 * From the symbol's start.
 */
offset: number, text: string, line?: [number, number],
/**
 * The offset of a target in the same function.
 */
jump?: number,
/**
 * The function of any other target.
 */
callee?: Text,
/**
 * How many instructions were left out before it.
 */
skipped?: number, };

export type Listing = { name: Text,
/**
 * In hex, since JavaScript's numbers are too narrow.
 */
address: string, rows: Array<Instruction>,
/**
 * How many instructions were left out after the last row.
 */
skipped_after: number, };

export type Measure = { event: Text | null, measure: Text, unit: Unit,
/**
 * A thread, a stack, their weight, and how many samples or allocations it is of.
 */
samples: Array<[number, number, number, number]>, };

export type Recording = { file: Text, version: string, duration_ns: number,
/**
 * From the trace's start, if it is not the whole.
 */
range_ns: [number, number] | null, filters: Array<Text>, details: Array<[string, Text]>, losses: Array<string>, warnings: Array<Text>,
/**
 * Names by pid, of the processes that have stacks in the report.
 */
processes: { [key in number]: Text }, };

export type SiteRow = [number, [number, number] | null, [number, number] | null];

export type Source = { file: number,
/**
 * Where it was found on this machine.
 */
path: Text | null,
/**
 * Or else why it was not.
 */
problem: string | null,
/**
 * Whether it was written after the trace was.
 */
is_newer: boolean, lines: { [key in number]: Text }, };

export type Text = string;

export type Unit = "nanoseconds" | "bytes" | "count";
