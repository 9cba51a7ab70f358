import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { FlameView, Segments } from "../flame";
import { Button, Tabs, ThemeToggle } from "../shared";
import { FunctionView } from "./FunctionView";
import { wholeGraph } from "./graphs";
import { at, type Func, type Model, type Selection, type Stack, scopeOf, select, titleOf } from "./model";
import { Overview } from "./Overview";
import { percent } from "./parts";
import { go, toFunction, usePlace } from "./place";
import { SampleTable } from "./SampleTable";
import { sumByThread } from "./sums";

const VIEWS = [
  { id: "", label: "Overview" },
  { id: "table", label: "Sample table" },
  { id: "flame", label: "Flame graph" },
];

function ScopeChooser({ stacks, scope }: { stacks: readonly Stack[]; scope: string }) {
  const groups = useMemo(() => {
    const total = stacks.reduce((sum, stack) => sum + stack.weight, 0);
    const group = (title: string, key: keyof typeof scopeOf) => ({
      title,
      options: sumByThread(stacks, scopeOf[key]).map(([value, { thread, total: weight }]) => {
        const name = {
          process: `${thread.process} ${thread.pid}`,
          thread: `${thread.name} ${thread.tid}`,
          name: thread.name,
        };
        return { value, label: `${name[key]} (${percent(weight, total)})` };
      }),
    });
    return [group("Processes", "process"), group("Threads", "thread"), group("Threads by name", "name")];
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
      <FlameView source={source} onOpen={(callable) => go(toFunction(callable as Func))} />
    </div>
  );
}

export function Report({ model }: { model: Model }) {
  const place = usePlace();
  const { measures, recording } = model.data;
  const measure =
    (place.measure === "" ? measures.find(({ samples }) => samples.length > 0) : measures[Number(place.measure)]) ??
    at(measures, 0);
  const stacks = useMemo(() => model.stacksOf(measure), [model, measure]);
  const selection = useMemo(() => select(model, measure, stacks, place.scope), [model, measure, stacks, place.scope]);
  const func = place.function === "" ? undefined : model.functions[Number(place.function)];
  const views = func ? [...VIEWS, { id: "function", label: <span class="mono short">{func.name}</span> }] : VIEWS;
  const view = views.some(({ id }) => id === place.view) ? place.view : "";
  const choices = measures.map((it, index) => ({
    id: String(index),
    label: titleOf(it, measures),
    title: it.event ?? "Heap",
  }));

  // A view that is out of sight stays as it was, with its search and zoom, and costs nothing until it is shown again.
  const visited = useMemo(() => new Map<string, ComponentChildren>(), []);
  const [filter, setFilter] = useState(place.filter);
  useEffect(() => {
    if (place.filter !== "") setFilter(place.filter);
  }, [place.filter]);
  if (view === "table") visited.set(view, <SampleTable selection={selection} query={filter} onQuery={setFilter} />);
  else if (view === "flame") visited.set(view, <Flame selection={selection} />);
  else if (view === "") visited.set(view, <Overview selection={selection} />);
  else if (func) visited.set(view, <FunctionView key={func.id} selection={selection} func={func} part={place.part} />);

  return (
    <div class="report">
      <header class="masthead">
        <h1>
          <span class="muted">hiprofiler</span> {recording.file}
        </h1>
        {choices.length > 1 && (
          <Segments
            choices={choices}
            active={String(measures.indexOf(measure))}
            onSelect={(measure) => go({ measure })}
          />
        )}
        <ScopeChooser stacks={stacks} scope={place.scope} />
        <ThemeToggle />
      </header>
      <Tabs tabs={views} active={view} onSelect={(view) => go({ view })} />
      {[...visited].map(([id, content]) => (
        <main key={id === "function" ? `${id} ${func?.id}` : id} hidden={id !== view}>
          {content}
        </main>
      ))}
    </div>
  );
}
