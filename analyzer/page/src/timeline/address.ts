// Keeps what the user has chosen in the page's address, so that a reload or a pasted address comes back to it.
import { type State, type Store, TABS } from "./store";

const PAUSE_MS = 300;

function queryOf({ view, only, pinned, search, item, range, tab, chosenWeights }: State): string {
  const lists: Record<string, readonly (string | number | undefined)[]> = {
    from: [Math.floor(view.from)],
    to: [Math.ceil(view.to)],
    only: [only.join()],
    pin: pinned,
    search: [search],
    item: [item && [item.lane, item.depth, item.row, item.start, item.dur].join("_")],
    range: [range && `${range.from}_${range.to}`],
    row: [...(range?.rows ?? [])],
    tab: [tab],
    weight: chosenWeights,
  };
  const pairs = Object.entries(lists).flatMap(([name, values]) => values.map((value) => [name, String(value ?? "")]));
  return String(new URLSearchParams(pairs.filter(([, value]) => value !== "")));
}

export function readAddress(store: Store): void {
  const given = new URLSearchParams(location.hash.split("?")[1]);
  if (given.size === 0) return;
  const numbers = (name: string) => (given.get(name)?.split(/[_,]/).map(Number) ?? []).filter(Number.isFinite);
  const [[from = 0], [to = 0]] = [numbers("from"), numbers("to")];
  if (from < to) store.show({ from, to });
  const [[lane = -1, depth = 0, row = 0, start = 0, dur = 0], [first = 0, last = 0]] = [
    numbers("item"),
    numbers("range"),
  ];
  const item = store.outline.lanes[lane] && { lane, depth, row, start, dur };
  const rows = given.has("row") ? new Set(given.getAll("row")) : undefined;
  store.update({
    only: numbers("only").filter((pid) => store.outline.groups.some((group) => group.pid === pid)),
    pinned: given.getAll("pin"),
    search: given.get("search") ?? "",
    item,
    details: undefined,
    range: first < last ? { from: first, to: last, rows } : undefined,
    tab: TABS.find((tab) => tab === given.get("tab") && (item || tab !== "details")),
    chosenWeights: given.getAll("weight"),
  });
  const shown = item && store.rowOfLane(lane);
  if (shown) store.revealRow(shown, item);
}

/** Goes on until the function that it returns is called. */
export function keepAddress(store: Store): () => void {
  const [place] = location.hash.split("?");
  let [query, timer] = [queryOf(store.state), 0];
  const unsubscribe = store.subscribe(() => {
    if (query === queryOf(store.state)) return;
    query = queryOf(store.state);
    clearTimeout(timer);
    timer = setTimeout(() => history.replaceState(null, "", `${place}?${query}`), PAUSE_MS);
  });
  const follow = () => location.hash.split("?")[0] === place && readAddress(store);
  addEventListener("hashchange", follow);
  return () => {
    clearTimeout(timer);
    unsubscribe();
    removeEventListener("hashchange", follow);
  };
}
