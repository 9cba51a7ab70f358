// The answers of /api/control, which host/control serves.
import { type CallOptions, call } from "../shared/api";

export function control<T>(method: string, path: string, options?: CallOptions): Promise<T> {
  return call(method, `control/${path}`, options);
}

export function showTimeline(id: number): void {
  location.hash = `#/trace/${id}`;
}

export interface Device {
  name: string;
  /** Empty for this machine. */
  address: string;
}

export interface Daemon {
  version: string;
  pid: number;
  is_private: boolean;
}

export interface Process {
  pid: number;
  parent: number;
  uid: number;
  name: string;
  threads: number;
  cpu_percent: number;
  cpu_ms: number;
  resident_bytes: number;
}

export interface Field {
  name: string;
  help: string;
  kind: "bool" | "integer" | "real" | "string" | "enum" | "message";
  is_repeated?: boolean;
  /** Whether unset differs from zero. */
  is_optional?: boolean;
  oneof?: string | null;
  choices?: string[];
  /** The index of its message in the schema. */
  message?: number | null;
}

/** The fields of each message. The first is the config itself. */
export type Schema = Field[][];

/** One `name: value` of a config, with just one of the other three. */
export interface Entry {
  name: string;
  word?: string;
  text?: string;
  block?: Entry[];
}

export interface Finding {
  is_error: boolean;
  line: number | null;
  column: number | null;
  message: string;
}

export interface Plugin {
  name: string;
  version: string;
  digest: string;
  description: string;
  built_in: boolean;
  allowed: string[];
  withheld: string[];
  schema: Schema;
}

export interface Preset {
  id: string;
  title: string;
  help: string;
  plugins: string[];
}

export interface PluginList {
  plugins: Plugin[];
  presets: Preset[];
  warnings: string[];
}

export interface PluginTally {
  name: string;
  records: number;
  bytes: number;
  cpu_ns: number;
  losses: { count: number; unit: string; cause: string }[];
  failure: string;
  warnings: string[];
}

export interface Tally {
  plugins: PluginTally[];
  warnings: string[];
}

export interface About {
  name: string;
  device: string;
  started_ms: number;
  is_imported: boolean;
  has_ended: boolean;
  error: string | null;
  elapsed_ms: number;
  tally: Tally;
}

export interface RunningCapture {
  id: string;
  about: About;
  daemon: number;
  session: number;
  duration_ms: number;
  keep_last_ms: number;
}

export interface FinishedCapture {
  id: string;
  about: About;
  path: string;
  files: { name: string; bytes: number }[];
  has_config: boolean;
}

export interface CaptureList {
  running: RunningCapture[];
  finished: FinishedCapture[];
}

/** A capture that another program runs. */
export interface Session {
  daemon: number;
  session: number;
  state: string;
  creator: string;
  output: string;
  elapsed_ms: number;
  is_flight_recorder: boolean;
  tally: Tally;
}
