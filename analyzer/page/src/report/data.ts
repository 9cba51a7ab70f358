// What `hiprofiler_export::html::Report` serializes to. Numbers that are not weights are indices into its other lists.
import type { Unit } from "../flame";

export type Line = [file: number, line: number];
export type Sample = [thread: number, stack: number, weight: number, count: number];

export interface Measure {
  /** Null for a heap. */
  event: string | null;
  measure: string;
  unit: Unit;
  samples: Sample[];
}

export interface Recording {
  file: string;
  version: string;
  duration_ns: number;
  range_ns: [number, number] | null;
  filters: string[];
  details: [title: string, text: string][];
  losses: string[];
  warnings: string[];
  processes: Record<number, string>;
}

export interface Source {
  file: number;
  path: string | null;
  problem: string | null;
  is_newer: boolean;
  lines: Record<number, string>;
}

export interface Instruction {
  offset: number;
  text: string;
  line?: Line;
  jump?: number;
  callee?: string;
  skipped?: number;
}

export interface Listing {
  name: string;
  address: string;
  rows: Instruction[];
  skipped_after: number;
}

export interface Data {
  recording: Recording;
  libraries: string[];
  functions: [name: string, library: number][];
  files: string[];
  sites: [callable: number, line: Line | null, instruction: [listing: number, row: number] | null][];
  callers_back: number[];
  innermost: number[];
  threads: [pid: number, tid: number, name: string][];
  measures: Measure[];
  sources: Source[] | null;
  listings: Listing[] | null;
  unlisted: [library: number, why: string][];
}

/** From gzipped JSON in base64. */
export async function unpack(text: string): Promise<Data> {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(reader).json();
}
