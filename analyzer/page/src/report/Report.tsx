import type { ComponentChildren } from "preact";
import { useMemo, useRef } from "preact/hooks";
import { CutStacks, FlameView, Segments } from "../flame";
import { Button, Cut, Tabs, ThemeToggle } from "../shared";
import { useAddress, useKeptScroll } from "../shared/address";
import { Latency } from "../views";
import { FunctionView } from "./FunctionView";
import { wholeGraph } from "./graphs";
import {
  cutsOf,
  type Func,
  type Model,
  NO_SERVICE,
  type Selection,
  type Stack,
  scopeOf,
  select,
  titleOf,
} from "./model";
import { Caveats, Overview } from "./Overview";
import { percent } from "./parts";
import { go, toFunction } from "./place";
import { SampleTable } from "./SampleTable";
import { sumByThread } from "./sums";
import type { Measure } from "./types";

const OF_STACKS = [
  { id: "", label: "Overview" },
  { id: "table", label: "Sample table" },
  { id: "flame", label: "Flame graph" },
];
/** For a trace that has only latencies. */
const NO_MEASURE: Measure = { event: null, measure: "", unit: "count", samples: [], cuts: [] };

function ScopeChooser({ stacks, scope }: { stacks: readonly Stack[]; scope: string }) {
  const groups = useMemo(() => {
    const total = stacks.reduce((sum, stack) => sum + stack.weight, 0);
    const group = (title: string, key: keyof typeof scopeOf) => ({
      title,
      options: sumByThread(stacks, scopeOf[key]).map(([value, { thread, total: weight }]) => {
        const name = {
          service: thread.service ?? NO_SERVICE,
          process: `${thread.process} ${thread.pid}`,
          thread: `${thread.name} ${thread.tid}`,
          name: thread.name,
        };
        return { value, label: `${name[key]} (${percent(weight, total)})` };
      }),
    });
    const services = stacks.some(({ thread }) => thread.service) ? [group("Containers and services", "service")] : [];
    return [...services, group("Processes", "process"), group("Threads", "thread"), group("Threads by name", "name")];
  }, [stacks]);
  const isListed = scope === "" || groups.some(({ options }) => options.some(({ value }) => value === scope));
  return (
    <div class="scope">
      <select
        class="input"
        aria-label="Process or thread"
        value={scope}
        onChange={(event) => go({ scope: event.currentTarget.value })}
      >
        <option value="">All processes</option>
        {!isListed && <option value={scope}>{scope.slice(1).replace(":", " ")}</option>}
        {groups.map(({ title, options }) => (
          <optgroup key={title} label={title}>
            {options.map(({ value, label }) => (
              <option key={value} value={value}>
                {label}
              </option>
            ))}
          </optgroup>
        ))}
      </select>
      {scope !== "" && <Button onClick={() => go({ scope: "" })}>Show all</Button>}
    </div>
  );
}

function Flame({ selection }: { selection: Selection }) {
  const source = useMemo(() => wholeGraph(selection), [selection]);
  return (
    <div class="page filling">
      <FlameView source={source} onOpen={(callable) => go(toFunction(callable as Func))}>
        <CutStacks cuts={cutsOf(selection)} total={selection.total} />
      </FlameView>
    </div>
  );
}

function Main({ children }: { children: ComponentChildren }) {
  const element = useRef<HTMLElement>(null);
  useKeptScroll("scroll", element);
  return <main ref={element}>{children}</main>;
}

export function Report({ model }: { model: Model }) {
  const [[wanted], [measureId], [scope], [funcId]] = [
    useAddress("view"),
    useAddress("measure"),
    useAddress("scope"),
    useAddress("function"),
  ];
  const { measures, recording, latency } = model.data;
  const filled = measures.filter(({ samples }) => samples.length > 0);
  const leading = filled.find((it) => it.measure === "growing") ?? filled[0];
  const measure = (measureId === "" ? leading : measures[Number(measureId)]) ?? measures[0] ?? NO_MEASURE;
  const stacks = useMemo(() => model.stacksOf(measure), [model, measure]);
  const selection = useMemo(() => select(model, measure, stacks, scope), [model, measure, stacks, scope]);
  const func = funcId === "" ? undefined : model.functions[Number(funcId)];
  const views = [
    ...(measure === NO_MEASURE ? [] : OF_STACKS),
    ...(latency.length > 0 ? [{ id: "latency", label: "Latency" }] : []),
    ...(func
      ? [
          {
            id: "function",
            label: (
              <span class="mono short">
                <Cut name={func.name} />
              </span>
            ),
          },
        ]
      : []),
  ];
  const view = (views.find(({ id }) => id === wanted) ?? views[0])?.id ?? "";
  const choices = measures.map((it, index) => ({
    id: String(index),
    label: titleOf(it, measures),
    title: it.event ?? "Heap",
  }));

  return (
    <div class="report">
      <header class="masthead">
        <h1>
          <span class="muted">hiprofiler</span> {recording.file}
        </h1>
        {view !== "latency" && choices.length > 1 && (
          <Segments
            choices={choices}
            active={String(measures.indexOf(measure))}
            onSelect={(measure) => go({ measure })}
          />
        )}
        {view !== "latency" && <ScopeChooser stacks={stacks} scope={scope} />}
        <ThemeToggle />
      </header>
      <Tabs tabs={views} active={view} onSelect={(view) => go({ view })} />
      <Main key={`${view} ${funcId}`}>
        {view === "" && <Overview selection={selection} />}
        {view === "table" && <SampleTable selection={selection} />}
        {view === "flame" && <Flame selection={selection} />}
        {view === "latency" && (
          <div class="page">
            <Caveats model={model} />
            <Latency sections={latency} />
          </div>
        )}
        {view === "function" && func && <FunctionView selection={selection} func={func} />}
      </Main>
    </div>
  );
}
