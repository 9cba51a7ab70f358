// The timeline of one trace.
import "./timeline.css";
import { useEffect, useLayoutEffect, useMemo } from "preact/hooks";
import { Notice } from "../shared";
import { get, hasControlPage, messageOf, useGet } from "../shared/api";
import { keepAddress, readAddress } from "./address";
import { listenToKeys } from "./keys";
import { Lanes } from "./Lanes";
import { Loader } from "./loader";
import { Overview } from "./Overview";
import { Panel } from "./panel/Panel";
import { Ruler } from "./Ruler";
import { Store, useStore } from "./store";
import { Toolbar } from "./Toolbar";
import type { Details, Outline } from "./types";

export function TimelinePage({ id }: { id: number }) {
  const path = `traces/${id}`;
  const { data, error } = useGet<Outline>(path);
  if (data) return <Timeline path={path} outline={data} />;
  return (
    <main class="waiting" aria-busy={!error}>
      {error ? <Notice kind="error">{error}</Notice> : <span class="muted">Opening the trace…</span>}
      {error && hasControlPage() && <a href="#/">Go to the control page</a>}
    </main>
  );
}

function Timeline({ path, outline }: { path: string; outline: Outline }) {
  const [store, loader] = useMemo(() => {
    const store = new Store(path, outline);
    readAddress(store);
    return [store, new Loader(store)] as const;
  }, []);
  useLayoutEffect(() => listenToKeys(store), []);
  useLayoutEffect(() => keepAddress(store), []);
  useEffect(() => {
    document.title = `${outline.name} · hiprofiler`;
    return () => {
      document.title = "hiprofiler";
    };
  }, []);
  return (
    <main class="timeline">
      <Toolbar store={store} />
      <Overview store={store} />
      <Ruler store={store} />
      <Lanes store={store} loader={loader} isPinned />
      <Lanes store={store} loader={loader} />
      {outline.lanes.length === 0 && (
        <p class="no-lanes muted">
          This trace has nothing to draw. Its tables are under SQL, and Receipts says what was recorded.
        </p>
      )}
      <Panel store={store} />
      <Tooltip store={store} />
      <Status store={store} />
    </main>
  );
}

function Tooltip({ store }: { store: Store }) {
  const { tooltip } = useStore(store, "tooltip");
  if (!tooltip) return null;
  const { x, y, title, note } = tooltip;
  const side = x < innerWidth - 380 ? { left: `${x + 14}px` } : { right: `${innerWidth - x + 10}px` };
  return (
    <div class="tooltip" role="tooltip" style={{ ...side, top: `${Math.min(y + 16, innerHeight - 70)}px` }}>
      <div>{title}</div>
      <div class="muted">{note}</div>
    </div>
  );
}

/** Fetches the selected item's details, and says when the page is waiting or has failed. */
function Status({ store }: { store: Store }) {
  const { item, isLoading, error } = useStore(store, "item", "isLoading", "error");
  useLayoutEffect(() => {
    if (!item || store.state.details) return undefined;
    const [{ lane, depth, row }, done] = [item, new AbortController()];
    get<Details>(`${store.path}/details`, { lane, depth, row }, done.signal).then(
      // A click on a crowded pixel knew only roughly where its item lies.
      (details) => store.state.item === item && store.update({ item: details.item, details }),
      (failure: unknown) => done.signal.aborted || store.update({ error: messageOf(failure) }),
    );
    return () => done.abort();
  }, [item]);
  return (
    <div class="status" aria-busy={isLoading}>
      {error && <Notice kind="error">{error}</Notice>}
    </div>
  );
}
