// Leads from a row of a table, or a name in an explanation, to its place in the lanes.
import { get, messageOf } from "../shared/api";
import type { Stretch } from "./shapes";
import type { Store } from "./store";
import type { Located } from "./types";

export interface Sought extends Stretch {
  tid?: number;
  itid?: number;
  pid?: number;
  /** Of a slice, a state, a function or a counter. */
  name?: string;
}

function locate(store: Store, sought: Sought): Promise<Located | undefined> {
  return get<Located>(`${store.path}/locate`, { ...sought }).catch((error: unknown) => {
    store.update({ error: messageOf(error) });
    return undefined;
  });
}

/** Selects what has that name within the stretch. */
export async function showInside(store: Store, sought: Sought): Promise<void> {
  const item = (await locate(store, sought))?.item;
  if (item) store.goTo(item);
}

/** Zooms to the stretch, and selects the item that it is, or else that range of its lane. */
export async function showExactly(store: Store, sought: Sought, keepsTab = false): Promise<void> {
  const found = await locate(store, sought);
  if (!found) return;
  const [{ from, to }, { item, lane }, { tab }] = [sought, found, store.state];
  const row = lane === null ? undefined : store.rowOfLane(lane);
  const isIt = item && item.start === from && (from === to || item.dur === to - from);
  store.focus({ from, to: isIt ? from + item.dur : to });
  if (isIt) store.select(item);
  else store.selectRange({ from, to, rows: row && new Set([row.key]) });
  if (row && !isIt) store.revealRow(row);
  if (keepsTab) store.update({ tab });
  else if (!isIt) store.update({ tab: store.outline.events.length > 0 ? "flame" : "threads" });
}
