// Generated from the Rust types. `UPDATE_DOCS=1 scripts/test the_page_has_these_types` writes it.

export type Compared = {
/**
 * Before and after.
 */
files: [Text, Text], losses: Array<string>, comparison: Comparison, };

export type Comparison = {
/**
 * Before and after.
 */
trees: [FlameTree, FlameTree],
/**
 * What the later weights are divided by, to be set against the earlier ones.
 */
divisor: number,
/**
 * The functions whose own weight changed most, and by how much.
 */
changes: Array<[string, number]>, };

export type Data = { recording: Recording, held: Array<HeldCurve>, latency: Array<Distributions>,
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

export type Distribution = { name: string, unit: string, count: number,
/**
 * The sum, the median, the 99th percentile and the largest. One that is not known, or has no bound, is absent.
 */
figures: [number | null, number | null, number | null, number | null],
/**
 * Whether the count, the first three figures and the last are exact.
 */
are_exact: [boolean, boolean, boolean],
/**
 * Whether it is how a thread waits for work.
 */
is_idle: boolean,
/**
 * Each upper bound with its count.
 */
buckets: Array<[number | null, number]>, slowest: Array<SlowCase>, };

export type Distributions = { title: string,
/**
 * How many rows there are, of which only the first are given.
 */
total: number, rows: Array<Distribution>, };

export type FlameTree = {
/**
 * What the weight is: `cpu`, `wall`, `leaked`, or the name of an event.
 */
measure: string,
/**
 * What it counts.
 */
unit: Unit,
/**
 * The weight of all stacks.
 */
total: number,
/**
 * Paths of binaries.
 */
libraries: Array<string>,
/**
 * Each name, with an index into `libraries`.
 */
functions: Array<[string, number]>,
/**
 * Callers first.
 */
top_down: Array<Node>,
/**
 * Innermost functions first.
 */
bottom_up: Array<Node>, };

export type HeldCurve = {
/**
 * The process.
 */
pid: number,
/**
 * Innermost first, from the program's own.
 */
functions: Array<string>,
/**
 * If it keeps growing.
 */
bytes_per_second: number | null,
/**
 * The bytes at the end of each of some equal times, from the heap's first change to its last.
 */
held: Array<number>, };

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
samples: Array<[number, number, number, number]>,
/**
 * A tid, why some of its stacks are not whole, and their weight.
 */
cuts: Array<[number, Text, number]>, };

export type Node = [parent: number | null, callable: number, weight: number, own: number];

export type Recording = { file: Text, version: string, duration_ns: number,
/**
 * From the trace's start, if it is not the whole.
 */
range_ns: [number, number] | null, filters: Array<Text>, details: Array<[string, Text]>, losses: Array<string>, warnings: Array<Text>,
/**
 * Names by pid, of the processes that have stacks in the report.
 */
processes: { [key in number]: Text },
/**
 * Their containers, units or cgroups.
 */
services: { [key in number]: string }, };

export type SiteRow = [number, [number, number] | null, [number, number] | null, boolean];

export type SlowCase = {
/**
 * After the trace's start.
 */
start: number, dur: number, thread: Task | null, arguments: string | null,
/**
 * Its own stack, and the one that most of its samples share. Innermost first.
 */
stacks: [Array<string>, Array<string>], cause: string | null, };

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

export type Task = {
/**
 * Its tid or pid.
 */
id: number,
/**
 * Empty when the trace never names it.
 */
name: string, };

export type Text = string;

export type Unit = "nanoseconds" | "bytes" | "count";
