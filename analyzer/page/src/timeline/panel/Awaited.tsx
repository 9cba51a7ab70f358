import type { ComponentChildren } from "preact";
import { Notice } from "../../shared";
import type { Loaded } from "../../shared/api";

/** An answer of the server, or else why there is none. */
export function Awaited<T>({ loaded, children }: { loaded: Loaded<T>; children: (data: T) => ComponentChildren }) {
  if (loaded.data !== undefined) return <>{children(loaded.data)}</>;
  return loaded.error ? <Notice kind="error">{loaded.error}</Notice> : <p class="loading muted">Loading…</p>;
}
