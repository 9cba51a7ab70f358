// Keeps the view and the filter in the page's address, so that a reload or a bookmark comes back to them.
import type { Store } from "./store";

const PAUSE_MS = 300;

export function readAddress(store: Store): void {
  const given = new URLSearchParams(location.hash.split("?")[1]);
  const [from, to] = [Number(given.get("from")), Number(given.get("to"))];
  if (Number.isFinite(to - from) && from < to) store.show({ from, to });
  const pids = given.get("only")?.split(",").map(Number) ?? [];
  store.update({ only: pids.filter((pid) => store.outline.groups.some((group) => group.pid === pid)) });
}

/** Goes on until the function that it returns is called. */
export function keepAddress(store: Store): () => void {
  const [place] = location.hash.split("?");
  let [{ view, only }, timer] = [store.state, 0];
  const write = () => {
    const filter = only.length > 0 ? `&only=${only.join()}` : "";
    history.replaceState(null, "", `${place}?from=${Math.floor(view.from)}&to=${Math.ceil(view.to)}${filter}`);
  };
  const unsubscribe = store.subscribe(() => {
    if (store.state.view === view && store.state.only === only) return;
    ({ view, only } = store.state);
    clearTimeout(timer);
    timer = setTimeout(write, PAUSE_MS);
  });
  return () => {
    clearTimeout(timer);
    unsubscribe();
  };
}
