// Generated from the Rust types. `UPDATE_DOCS=1 scripts/test the_page_has_these_types` writes it.

export type About = { name: string,
/**
 * An ssh address, or empty for this machine.
 */
device: string,
/**
 * Since 1970.
 */
started_ms: number,
/**
 * The trace in `files/`. The parts of a split capture are named after it.
 */
file: string, is_imported: boolean,
/**
 * False for good when the program was killed first.
 */
has_ended: boolean, error: string | null, elapsed_ms: number, tally: Tally,
/**
 * The target that the page chose, unless the config kept its own.
 */
aim: Aim | null,
/**
 * The config's plugins that the device did not have.
 */
skipped: Array<string>,
/**
 * Whether the trace has no sample, event or row.
 */
is_empty: boolean, };

export type Aim = { pids: Array<number>, app?: string,
/**
 * Such as `unit:redis`.
 */
group?: string, };

export type Ask = { key: string, value: boolean | number | string[], words: string, };

export type CaptureList = { running: Array<RunningCapture>, finished: Array<FinishedCapture>, };

export type Checked = {
/**
 * Absent when the text cannot be read.
 */
entries: Array<Entry> | null, findings: Array<Finding>, };

export type Counter = { track: Key,
/**
 * Seconds before the newest value of any track, and the value.
 */
points: Array<[number, number]>, };

export type Daemon = { version: string, pid: number, is_private: boolean, };

export type Device = { name: string, address: string, };

export type Entry = { name: string, } & ({ "word": string } | { "text": string } | { "block": Array<Entry> });

export type Field = { name: string,
/**
 * Its comment.
 */
help: string,
/**
 * `bool`, `integer`, `real`, `string`, `enum` or `message`.
 */
kind: "bool" | "integer" | "real" | "string" | "enum" | "message",
/**
 * A map is a repeated message with `key` and `value`.
 */
is_repeated: boolean,
/**
 * Whether unset differs from zero.
 */
is_optional: boolean,
/**
 * Fields with the same one exclude each other.
 */
oneof: string | null, choices: Array<string>,
/**
 * The index of its message in the schema.
 */
message: number | null, };

export type Finding = { is_error: boolean,
/**
 * Absent when the daemon says it of the config as a whole.
 */
line: number | null, column: number | null, message: string, };

export type FinishedCapture = { id: string, about: About, path: string, files: Array<Output>, has_config: boolean, };

export type Key = { source: string, name: string, unit: string,
/**
 * The process or the thread, or empty for the machine.
 */
owner: string, };

export type Loss = { count: number, unit: string, cause: string, };

export type Output = { name: string, bytes: number, };

export type Plugin = { name: string, version: string, digest: string, description: string, built_in: boolean, is_unwinder: boolean,
/**
 * The trusted key's name, where it was installed from, and why it may not run. Each may be empty.
 */
signer: string, source: string, disabled: string, allowed: Array<string>, withheld: Array<string>,
/**
 * The fields of each message. The first is the config itself.
 */
schema: Array<Array<Field>>, };

export type PluginList = { plugins: Array<Plugin>, presets: Array<Preset>, warnings: Array<string>, };

export type PluginTally = { name: string, records: number, bytes: number, cpu_ns: number, losses: Array<Loss>,
/**
 * Empty unless it has failed.
 */
failure: string, warnings: Array<string>, };

export type Preset = { id: string, title: string, help: string, plugins: Array<string>, };

export type Process = { pid: number, parent: number, uid: number, name: string, threads: number,
/**
 * Of all cores together.
 */
cpu_percent: number, cpu_ms: number, resident_bytes: number, };

export type Review = { granted: Record<string, boolean | number | string[]>, allowed: Array<string>,
/**
 * Asked for, and not granted.
 */
withheld: Array<string>,
/**
 * Granted, and not to the installed version.
 */
gained: Array<string>, warnings: Array<string>, };

export type Reviewed = { name: string, version: string, description: string, digest: string, installed_version: string | null, is_reserved: boolean,
/**
 * What else consent is for, such as an older version or another signer.
 */
questions: Array<string>, asks: Array<Ask>, review: Review, };

export type RunningCapture = { id: string, about: About, daemon: number, session: number, duration_ms: number, keep_last_ms: number, };

export type Saved = { name: string, path: string, };

export type Session = { daemon: number, session: number, state: string, creator: string, output: string, elapsed_ms: number, is_flight_recorder: boolean, tally: Tally, };

export type Shown = { counters: Array<Counter>, total: number, };

export type Tally = { plugins: Array<PluginTally>, warnings: Array<string>, };
