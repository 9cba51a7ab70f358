// Keeps what the user has chosen in the page's address, so that a reload, Back or a pasted address comes back to it.
import { address, type Change, changeAddress, onAddress, placeInAddress } from "../shared/address";
import { shutAtFirst } from "./rows";
import { type State, type Store, TABS } from "./store";

/** What Back goes back to. */
function stepOf({ item, range, tab, only }: State): string[] {
  const selection = [item?.lane, item?.depth, item?.row, range?.from, range?.to, ...(range?.rows ?? [])];
  return [selection.join(), `${tab} ${only}`];
}

function queryOf({ rows, state }: Store): Change {
  const { view, only, pinned, shut, search, item, range, tab, chosenWeights } = state;
  const usual = shutAtFirst(rows);
  return {
    from: String(Math.floor(view.from)),
    to: String(Math.ceil(view.to)),
    only: only.join(),
    pin: pinned,
    fold: rows.flatMap(({ key }, index) => (shut.has(key) === usual.has(key) ? [] : index)).join("_"),
    search,
    item: item ? [item.lane, item.depth, item.row, item.start, item.dur].join("_") : "",
    range: range ? `${range.from}_${range.to}` : "",
    row: [...(range?.rows ?? [])],
    tab: tab ?? "",
    weight: chosenWeights,
  };
}

export function readAddress(store: Store): void {
  const given = address();
  const numbers = (name: string) => (given.get(name)?.split(/[_,]/).map(Number) ?? []).filter(Number.isFinite);
  const [[from = 0], [to = 0]] = [numbers("from"), numbers("to")];
  store.show(from < to ? { from, to } : store.whole);
  const [[lane = -1, depth = 0, row = 0, start = 0, dur = 0], [first = 0, last = 0]] = [
    numbers("item"),
    numbers("range"),
  ];
  const item = store.outline.lanes[lane] && { lane, depth, row, start, dur };
  const rows = given.has("row") ? new Set(given.getAll("row")) : undefined;
  const [usual, folded] = [shutAtFirst(store.rows), new Set(numbers("fold"))];
  const tab = TABS.find((tab) => tab === given.get("tab") && (item || tab !== "details"));
  store.update({
    only: numbers("only").filter((pid) => store.outline.groups.some((group) => group.pid === pid)),
    pinned: given.getAll("pin"),
    shut: new Set(store.rows.filter(({ key }, index) => usual.has(key) !== folded.has(index)).map(({ key }) => key)),
    search: given.get("search") ?? "",
    item,
    details: undefined,
    range: first < last ? { from: first, to: last, rows } : undefined,
    tab: tab ?? (from < to ? undefined : store.firstTab),
    chosenWeights: given.getAll("weight"),
  });
}

/** Goes on until the function that it returns is called. */
export function keepAddress(store: Store): () => void {
  const place = placeInAddress();
  const isHere = () => placeInAddress() === place;
  const parts = ({ pointerX, tooltip, details, isLoading, error, target, width, ...rest }: State) =>
    Object.values(rest);
  let kept = store.state;
  const write = () => {
    const [before, now] = [kept, store.state];
    if (now.isDragging || !isHere() || parts(now).every((part, at) => part === parts(before)[at])) return;
    kept = now;
    const [isNewSelection, isNewTab] = stepOf(now).map((part, at) => part !== stepOf(before)[at]);
    changeAddress({ ...queryOf(store), ...(isNewSelection && { zoom: "" }) }, isNewSelection || isNewTab);
  };
  const follow = (isNavigation: boolean) => {
    if (!isNavigation || !isHere()) return;
    readAddress(store);
    kept = store.state;
  };
  // One click may move the view and select, which is one step.
  const stops = [store.subscribe(() => queueMicrotask(write)), onAddress(follow)];
  return () => {
    for (const stop of stops) stop();
  };
}
