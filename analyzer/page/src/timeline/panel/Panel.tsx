// The panel under the lanes: what is selected, the late frames, the log, SQL and the receipts.
import "./panel.css";
import { useMemo, useState } from "preact/hooks";
import { Button, formatCount, Icon, Tabs } from "../../shared";
import { followDrag } from "../pointer";
import { type Store, type Tab, useStore } from "../store";
import { DetailsTab } from "./Details";
import { cpuWeights, Flames, HeapTab } from "./Flames";
import { Receipts } from "./Receipts";
import { Sql } from "./Sql";
import { scopeOf } from "./scope";
import { LateFrames, Latencies, Log, SliceTotals, ThreadTimes } from "./tables";

const LEAST_HEIGHT = 120;

export function Panel({ store }: { store: Store }) {
  const { tab, item, range, isDragging, only } = useStore(store, "tab", "item", "range", "isDragging", "only");
  const { outline } = store;
  const [height, setHeight] = useState(Math.round(innerHeight * 0.38));
  const kinds = useMemo(() => new Set(outline.lanes.map((lane) => lane.kind)), []);
  const settled = isDragging ? undefined : range;
  const scope = useMemo(() => scopeOf(store, settled), [settled, only]);

  const all: [Tab, string, unknown][] = [
    ["details", "Details", item],
    ["threads", "CPU by thread", range],
    ["slices", "Slices", range],
    ["flame", outline.has_on_cpu ? "CPU flame graph" : "Flame graph", cpuWeights(outline).length > 0],
    ["heap", "Heap flame graph", outline.has_heap],
    ["frames", `Late frames (${formatCount(outline.late_frames)})`, outline.late_frames > 0],
    ["latency", "Latency", outline.has_timings || kinds.has("slices") || kinds.has("state")],
    ["log", "Log", kinds.has("log")],
    ["sql", "SQL", true],
    ["receipts", "Receipts", true],
  ];
  const tabs = all.filter(([, , isOffered]) => isOffered).map(([id, label]) => ({ id, label }));
  const resize = (down: PointerEvent) =>
    followDrag(down, ({ clientY }) =>
      setHeight(Math.max(Math.min(height + down.clientY - clientY, innerHeight - 180), LEAST_HEIGHT)),
    );
  const toggle = tab ? "Close the panel" : "Open the panel";

  return (
    <section class="panel" aria-label="Panel" style={{ height: tab ? `${height}px` : "auto" }}>
      {tab && <div class="panel-grip" onPointerDown={resize} />}
      <div class="panel-bar">
        <Tabs<Tab | ""> tabs={tabs} active={tab ?? ""} onSelect={(id) => store.update({ tab: id || undefined })} />
        <span class="panel-hint muted">
          {settled
            ? scope.inWords
            : !item && !range && "Click for details, or drag to select a range. W A S D zoom and pan."}
        </span>
        {settled && scope.isNarrowed && (
          <Button kind="quiet" onClick={store.selectItsRange.bind(store)}>
            Widen to all
          </Button>
        )}
        <Button
          kind="quiet"
          aria-label={toggle}
          title={toggle}
          onClick={() => store.update({ tab: tab ? undefined : tabs[0]?.id })}
        >
          <Icon path={tab ? "M4 6l4 4 4-4" : "M4 10l4-4 4 4"} />
        </Button>
      </div>
      <div class="panel-body" role="tabpanel" hidden={!tab}>
        {tab === "details" && <DetailsTab store={store} />}
        {tab === "threads" && settled && <ThreadTimes store={store} scope={scope} />}
        {tab === "slices" && settled && <SliceTotals store={store} scope={scope} />}
        {tab === "flame" && !isDragging && <Flames store={store} query={scope.query} weights={cpuWeights(outline)} />}
        {tab === "heap" && !isDragging && <HeapTab store={store} query={scope.query} />}
        {tab === "latency" && !isDragging && <Latencies store={store} scope={scope} />}
        {tab === "frames" && <LateFrames store={store} />}
        {tab === "log" && <Log store={store} scope={scope} />}
        {tab === "receipts" && <Receipts store={store} />}
        <Sql store={store} isShown={tab === "sql"} />
      </div>
    </section>
  );
}
