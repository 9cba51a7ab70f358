// The report's data. Numbers that are not weights are indices into its other lists.
import type { Compared, Data } from "./types";

export type Line = [file: number, line: number];
export type Sample = [thread: number, stack: number, weight: number, count: number];

/** From gzipped JSON in base64. */
export async function unpack(text: string): Promise<Data | Compared> {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(reader).json();
}
