// The answers of /api/control, which host/control serves.

import { type CallOptions, call } from "../shared/api";
import type { Field as Described } from "./types";

export function control<T>(method: string, path: string, options?: CallOptions): Promise<T> {
  return call(method, `control/${path}`, options);
}

export function showTimeline(id: number): void {
  location.hash = `#/trace/${id}`;
}

/** The page describes a few fields itself, with only what they need. */
export type Field = Pick<Described, "name" | "help" | "kind"> & Partial<Described>;

/** The fields of each message. The first is the config itself. */
export type Schema = Field[][];

/** One `name: value` of a config that is being edited, with just one of the other three. */
export interface Entry {
  name: string;
  word?: string;
  text?: string;
  block?: Entry[];
}
