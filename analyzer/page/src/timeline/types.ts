// Generated from the Rust types. `UPDATE_DOCS=1 scripts/test the_page_has_these_types` writes it.

export type Capture = { receipts: Array<Receipt>, losses: Array<string>,
/**
 * Each fact's name and value.
 */
meta: Array<[string, string]>, warnings: Array<string>, };

export type Cause = "running" | "waiting_for_cpu" | "blocked_on_thread" | "sleeping" | "blocked_in_kernel" | "unknown";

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

export type Content = { id: number, first_depth: number, lines: Array<Array<[number, number, number, number, number, number]>>, } | { id: number, bounds: [number, number], swings: Array<Swing>, };

export type Culprit = {
/**
 * The innermost functions in user space, innermost first.
 */
functions: Array<string>,
/**
 * Whether the thread was off the CPU there.
 */
is_off_cpu: boolean,
/**
 * In this stretch.
 */
ns: number,
/**
 * The mean in the usual stretches.
 */
usual_ns: number, };

export type Details = { item: Item, title: string,
/**
 * Its time in the tables, as text since it may not fit a JavaScript number.
 */
ts: string, facts: Array<Fact>,
/**
 * The thread whose call stacks explain it.
 */
tid: number | null, is_running: boolean, wakeup: Wakeup | null, frame: Verdict | null,
/**
 * The stack that was recorded with it, innermost first: each function, its binary, and its source file and line.
 */
stack: Array<[string, string, string]>, previous: Item | null, next: Item | null, };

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

export type Fact = { name: string,
/**
 * A number is a duration.
 */
value: string | number, link?: Item, };

export type Flame = {
/**
 * The weight of the stacks that are not whole, by the reason.
 */
cuts: Array<[string, number]>,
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

export type Found = { total: number, index: number, item: Item | null, };

export type Group = { name: string, pid?: number,
/**
 * The process's container, unit or cgroup.
 */
service?: string,
/**
 * When the process exited, which ends its counters.
 */
end?: number,
/**
 * Whether the page begins with its lanes shown.
 */
is_open: boolean, };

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

export type Item = { lane: number, depth: number, row: number, start: number, dur: number, };

export type Kind = "loss" | "activity" | "frames" | "cpu" | "irq" | "state" | "samples" | "slices" | "async" | "plugin_slices" | "log" | "heap" | "counter";

export type Label = [string, Tone];

export type Lane = { kind: Kind, group: number, name: string,
/**
 * The plugin that recorded it, whose losses are drawn over it.
 */
source: string,
/**
 * How many lines of spans it has.
 */
depth: number, unit: string, cpu?: number, tid?: number, itid?: number,
/**
 * When its source began and ceased to watch, if that is known.
 */
known?: [number, number], };

export type LateFrame = { item: Item, number: number, thread: string, cause: string,
/**
 * The slice with the most self time.
 */
slice: string | null, };

export type LateFrames = { total: number,
/**
 * The longest, from the longest down.
 */
frames: Array<LateFrame>, };

export type Listing<Row> = { total: number, rows: Array<Row>, };

export type Located = { lane: number | null, item: Item | null, };

export type LogLine = { time: number, pid: number, level: string, tag: string, text: string, };

export type Node = [parent: number | null, callable: number, weight: number, own: number];

export type Outline = { name: string,
/**
 * As text, since it may not fit a number.
 */
start_ts: string, duration: number, groups: Array<Group>, lanes: Array<Lane>, events: Array<string>, has_on_cpu: boolean, has_off_cpu: boolean, has_heap: boolean,
/**
 * Whether a plugin has timed things, or counted them in histograms.
 */
has_timings: boolean, late_frames: number, losses: number, };

export type Receipt = { plugin: string, version: string, digest: string, state: string, failure: string, grants: string, log: string, config: string, records: number, bytes: number, cpu_ns: number, peak_memory_bytes: number, };

export type Rival = {
/**
 * The first of them.
 */
thread: Task,
/**
 * How many there are.
 */
threads: number,
/**
 * Summed over them.
 */
ns: number, };

export type Rows = { columns: Array<string>, rows: (string | number | null | { integer: string })[][],
/**
 * Whether there were more.
 */
is_cut: boolean, };

export type SliceTotal = {
/**
 * Without arguments.
 */
name: string,
/**
 * For a well-known name.
 */
meaning: string | null,
/**
 * How many there are.
 */
count: number,
/**
 * The sum of their durations.
 */
total_ns: number,
/**
 * The same, less the time in the slices inside them.
 */
self_ns: number,
/**
 * The longest.
 */
max_ns: number,
/**
 * How many more are in none of these figures, since events were lost during them and their ends may be others'.
 */
in_gaps: number, };

export type SlowCase = {
/**
 * After the trace's start.
 */
start: number, dur: number, thread: Task | null, arguments: string | null,
/**
 * Its own stack, and the one that most of its samples share. Innermost first.
 */
stacks: [Array<string>, Array<string>], cause: string | null, };

export type Swing = [number, number, number, number];

export type Task = {
/**
 * Its tid or pid.
 */
id: number,
/**
 * Empty when the trace never names it.
 */
name: string, };

export type ThreadRow = { thread: string, tid: number, process: string, pid: number,
/**
 * On a CPU.
 */
running_ns: number,
/**
 * Waiting for a CPU.
 */
runnable_ns: number,
/**
 * In a wait that a signal could end, such as for a lock or a timer, or else idle or stopped.
 */
sleeping_ns: number,
/**
 * In an uninterruptible wait, usually for a disk.
 */
blocked_ns: number, };

export type Tone = number | string;

export type Unit = "nanoseconds" | "bytes" | "count";

export type Verdict = { is_late: boolean, budget_ns: number, in_words: string,
/**
 * The call stacks that took longer than in the frames that were on time.
 */
stacks: Array<Culprit>,
/**
 * The main reason.
 */
cause: Cause,
/**
 * By self time.
 */
slices: Array<SliceTotal>,
/**
 * Who ended its sleeps and blocks.
 */
waits: Array<Wait>,
/**
 * Who ran while it was runnable.
 */
rivals: Array<Rival>,
/**
 * On a CPU.
 */
running_ns: number,
/**
 * Waiting for a CPU.
 */
runnable_ns: number,
/**
 * In a wait that a signal could end, such as for a lock or a timer, or else idle or stopped.
 */
sleeping_ns: number,
/**
 * In an uninterruptible wait, usually for a disk.
 */
blocked_ns: number, };

export type Wait = {
/**
 * `None` for an interrupt, and when the trace has no wake-up.
 */
waker: Task | null,
/**
 * The slice in which the waker spent most of the longest wait.
 */
waker_slice: string | null,
/**
 * Summed over the waits.
 */
ns: number, };

export type Wakeup = {
/**
 * When the waker acted.
 */
time: number,
/**
 * How long the thread then waited for a CPU.
 */
delay: number | null,
/**
 * `None` for an interrupt.
 */
waker: string | null,
/**
 * What the waker was doing.
 */
waker_state: Item | null, };

export type Window = { lanes: Array<Content>, labels: Array<Label>, };
