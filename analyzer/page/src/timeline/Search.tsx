// Finds lanes by their names, and then frames, slices, functions and log lines by their text.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Button, formatCount, Icon, TextInput } from "../shared";
import { get, messageOf } from "../shared/api";
import { type Store, useStore } from "./store";
import type { Found } from "./types";

const PAUSE_MS = 200;

export function Search({ store }: { store: Store }) {
  const { search, only } = useStore(store, "search", "only");
  const [typed, setText] = useState("");
  const text = typed.trim().toLowerCase() === search ? typed : search;
  /** `at` counts through the lanes and then the items. */
  const [status, setStatus] = useState<{ items: number; at?: number }>();
  const latest = useRef(0);
  const rows = useMemo(() => {
    const id = Number(search);
    const matching = store.rows.filter(
      (row) =>
        `${row.name} ${(row.isHeading && row.group.service) || ""}`.toLowerCase().includes(search) ||
        (row.isHeading ? row.group.pid : row.tid) === id,
    );
    return search === "" ? [] : matching.filter(store.passes);
  }, [search, only]);

  /** Gives nothing if another question has been asked meanwhile. */
  const ask = async (index?: number): Promise<Found | undefined> => {
    const turn = ++latest.current;
    const query = { text: search, index, near: Math.floor(store.state.view.from), only: only.join() };
    const found = await get<Found>(`${store.path}/search`, query).catch((error: unknown) => {
      store.update({ error: messageOf(error) });
      return undefined;
    });
    return turn === latest.current ? found : undefined;
  };

  useLayoutEffect(() => {
    setStatus(undefined);
    const turn = ++latest.current;
    const count = () => turn === latest.current && ask().then((found) => found && setStatus({ items: found.total }));
    const timer = search === "" ? undefined : setTimeout(count, PAUSE_MS);
    return () => clearTimeout(timer);
  }, [search, only]);

  const step = async (by: 1 | -1) => {
    if (search === "") return;
    let [found, at] = [undefined as Found | undefined, 0];
    if (status?.at === undefined) {
      found = await ask();
      if (!found) return;
      at = rows.length > 0 ? 0 : found.index;
    } else {
      const total = rows.length + status.items;
      at = (status.at + by + total) % Math.max(total, 1);
      found = at < rows.length ? { total: status.items, index: 0, item: null } : await ask(at - rows.length);
      if (!found) return;
    }
    setStatus({ items: found.total, at });
    const row = rows[at];
    if (row) store.revealRow(row);
    else if (found.item) store.goTo(found.item);
  };

  const change = (value: string) => {
    setText(value);
    store.update({ search: value.trim().toLowerCase() });
  };
  const press = (event: KeyboardEvent) => {
    if (event.key === "Enter") void step(event.shiftKey ? -1 : 1);
    if (event.key !== "Escape") return;
    change("");
    (event.target as HTMLElement).blur();
  };
  const total = rows.length + (status?.items ?? 0);
  const place = status?.at === undefined ? "" : `${formatCount(status.at + 1)} of `;
  return (
    <search class="search">
      <Icon path="M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5l3 3" />
      <TextInput
        id="search"
        label="Search slices, functions, frames and logs"
        value={text}
        onValue={change}
        onKeyDown={press}
      />
      {status && (
        <span class="search-tools">
          <output>{total === 0 ? "No match" : `${place}${formatCount(total)}`}</output>
          <Button kind="quiet" aria-label="Previous match" disabled={total === 0} onClick={() => step(-1)}>
            <Icon path="M10 4 6 8l4 4" size={14} />
          </Button>
          <Button kind="quiet" aria-label="Next match" disabled={total === 0} onClick={() => step(1)}>
            <Icon path="m6 4 4 4-4 4" size={14} />
          </Button>
        </span>
      )}
    </search>
  );
}
