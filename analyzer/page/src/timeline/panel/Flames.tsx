// The flame graph of a range, with a choice of what its stacks weigh, and of a range to compare it with.
import { useEffect, useRef, useState } from "preact/hooks";
import { Differential, FlameGraph } from "../../flame";
import { ROW_PIXELS } from "../../flame/layout";
import { Button } from "../../shared";
import { address, useAddress } from "../../shared/address";
import { useGet } from "../../shared/api";
import { HeldCurves } from "../../views";
import { type Store, useStore } from "../store";
import type { Comparison, Flame, FlameTree, HeldCurve, Outline } from "../types";
import { Awaited } from "./Awaited";
import type { Scope } from "./scope";

export interface Weight {
  label: string;
  weight: string;
  event?: string;
}

export function cpuWeights({ events, has_on_cpu, has_off_cpu }: Outline): Weight[] {
  const isPlain = events.length === 1 && has_on_cpu;
  const onCpu = events.map((event) => ({ label: isPlain ? "On the CPU" : event, weight: "cpu", event }));
  const offCpu = [
    { label: "On and off the CPU", weight: "wall" },
    { label: "Off the CPU", weight: "off-cpu" },
  ];
  return has_off_cpu ? [...onCpu, ...offCpu] : onCpu;
}

export function heapWeights({ has_heap }: Outline): Weight[] {
  const weights = [
    { label: "Keeps growing", weight: "growing" },
    { label: "Bytes allocated", weight: "allocated" },
    { label: "Bytes still held", weight: "leaked" },
    { label: "Bytes at the peak", weight: "peak" },
    { label: "Allocations", weight: "allocations" },
  ];
  return has_heap ? weights : [];
}

/** The panel is short, so a graph begins scrolled to the end of what all its stacks share. */
const TRUNK_ROWS_SHOWN = 4;

/** How many rows are the same in all stacks, up to the kernel. */
function trunkOf({ top_down, total, functions, libraries }: FlameTree): number {
  const isInKernel = (callable: number) => libraries[functions[callable]?.[1] ?? -1]?.startsWith("[kernel");
  const end = top_down.findIndex(([, callable, weight]) => weight < total || isInKernel(callable));
  return 1 + (end < 0 ? top_down.length : end);
}

interface FlamesProps {
  store: Store;
  query: Scope["query"];
  weights: Weight[];
  /** The weight until the user chooses one, if the trace has it. */
  preferred?: string;
}

export function Flames({ store, query, weights, preferred }: FlamesProps) {
  const { chosenWeights } = useStore(store, "chosenWeights");
  const [flat, setFlat] = useState<string>();
  const own = chosenWeights.map((label) => weights.find((it) => it.label === label)).find(Boolean);
  const offered = weights.filter((it) => it.weight !== "growing" || flat !== JSON.stringify(query));
  const chosen = own ?? offered.find((it) => it.weight === preferred) ?? offered[0];
  const [before, setBefore] = useAddress("before", true);
  const here = String(new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)])));
  const isCompared = before !== "" && before !== here;
  const asked = { ...query, weight: chosen?.weight, event: chosen?.event, before: isCompared ? before : undefined };
  const loaded = useGet<Flame | Comparison>(`${store.path}/${isCompared ? "comparison" : "flame"}`, asked);
  const trees = !loaded.data ? [] : "trees" in loaded.data ? loaded.data.trees : [loaded.data];
  // With no leak to lead with, the next weight is shown.
  useEffect(() => {
    if (trees[0]?.measure === "growing" && trees.every((tree) => tree.total === 0)) setFlat(JSON.stringify(query));
  }, [loaded.data]);
  const choose = (label: string) =>
    store.update({ chosenWeights: [label, ...chosenWeights.filter((it) => it !== label)] });
  const element = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const tree = trees.at(-1);
    if (!tree || address().has("zoom") || address().get("direction") === "bottom-up") return;
    const rows = trunkOf(tree) - TRUNK_ROWS_SHOWN;
    element.current?.querySelector(".flame-scroller")?.scrollTo(0, rows * ROW_PIXELS);
  }, [loaded.data]);
  return (
    <div ref={element} class={`flames ${weights.length > 1 ? "with-choice" : ""}`}>
      <div class="flames-lead">
        {weights.length > 1 && (
          <select
            class="input"
            aria-label="Weight"
            value={chosen?.label}
            onChange={(event) => choose(event.currentTarget.value)}
          >
            {weights.map(({ label }) => (
              <option key={label}>{label}</option>
            ))}
          </select>
        )}
        <Button
          aria-pressed={before !== ""}
          title="Compares each later selection with this one"
          onClick={() => setBefore(before ? "" : here)}
        >
          Compare
        </Button>
      </div>
      <Awaited loaded={loaded}>
        {(data) => ("trees" in data ? <Differential comparison={data} /> : <FlameGraph tree={data} />)}
      </Awaited>
      {before === here && (
        <div class="flames-hint" role="status">
          Now select the range or the item to compare with this one.
        </div>
      )}
    </div>
  );
}

export function HeapTab({ store, query }: Pick<FlamesProps, "store" | "query">) {
  const [, find] = useAddress("find");
  return (
    <div class="details">
      <div class="details-facts">
        <Awaited loaded={useGet<HeldCurve[]>(`${store.path}/held`, query)}>
          {(curves) => <HeldCurves curves={curves} onChoose={find} />}
        </Awaited>
      </div>
      <div class="details-stacks">
        <Flames store={store} query={query} weights={heapWeights(store.outline)} />
      </div>
    </div>
  );
}
