import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { CutStacks, fileName, formatTotal, formatWeight, isHeap, Segments } from "../flame";
import { Cut, formatCount, formatDuration, Notice } from "../shared";
import { useChoice } from "../shared/address";
import { HeldCurves } from "../views";
import { countTitle, cutsOf, type Model, NO_SERVICE, type Selection, scopeOf, titleOf } from "./model";
import { Card, Figure, Meter, percent } from "./parts";
import { go, linkTo, type Place, toFunction } from "./place";
import { type Group, innermost, inOwnCode, sumBy, sumByThread } from "./sums";

const BARS = 10;
const WAYS = [
  { id: "self", label: "Self", title: "Stacks that end in it" },
  { id: "own", label: "Own code", title: "The kernel and system libraries count for the function that called them" },
  { id: "total", label: "Total", title: "Stacks that pass through it" },
] as const;
const THREAD_KEYS = [
  { id: "thread", label: "Each" },
  { id: "name", label: "By name" },
] as const;

interface Bar {
  name: string;
  note: string;
  weight: number;
  to: Place;
}

interface ChartProps {
  title: string;
  aside?: ComponentChildren;
  bars: readonly Bar[];
  selection: Selection;
  /** Whether the bars share no stack, so that those left out have a sum. */
  isDisjoint?: boolean;
}

function Chart({ title, aside, bars, selection: { measure, total }, isDisjoint = true }: ChartProps) {
  const sorted = bars.filter((bar) => bar.weight > 0).sort((a, b) => b.weight - a.weight);
  const rest = sorted.length > BARS + 1 ? sorted.splice(BARS) : [];
  const figures = (weight: number) => (
    <>
      <span>{percent(weight, total)}</span>
      <span class="muted">{formatWeight(weight, measure.unit)}</span>
    </>
  );
  return (
    <Card title={title} aside={aside}>
      <div class="chart">
        {sorted.map(({ name, note, weight, to }, index) => (
          <a key={index} {...linkTo(to)} title={`${name}\n${note}`}>
            <span class="label">
              <Cut name={name} /> <span class="muted">{note}</span>
            </span>
            <Meter part={weight} whole={sorted[0]?.weight ?? total} />
            {figures(weight)}
          </a>
        ))}
        {rest.length > 0 && (
          <div class="rest">
            <span class="label muted">{formatCount(rest.length)} more</span>
            {isDisjoint && figures(rest.reduce((sum, bar) => sum + bar.weight, 0))}
          </div>
        )}
      </div>
    </Card>
  );
}

function ThreadCharts({ selection }: { selection: Selection }) {
  const [key, setKey] = useChoice("threads", THREAD_KEYS, "thread");
  const processes = sumByThread(selection.stacks, scopeOf.process).map(([scope, { thread, total }]) => ({
    name: thread.process,
    note: String(thread.pid),
    weight: total,
    to: { scope },
  }));
  const threads = sumByThread(selection.stacks, scopeOf[key]).map(([scope, { thread, total }]) => ({
    name: thread.name,
    note: key === "name" ? "" : `${thread.tid}${thread.name !== thread.process ? ` in ${thread.process}` : ""}`,
    weight: total,
    to: { scope },
  }));
  const services = sumByThread(selection.stacks, scopeOf.service).map(([scope, { thread, total }]) => ({
    name: thread.service ?? NO_SERVICE,
    note: "",
    weight: total,
    to: { scope },
  }));
  const aside = <Segments choices={THREAD_KEYS} active={key} onSelect={setKey} />;
  return (
    <>
      {services.length > 1 && <Chart title="Containers and services" bars={services} selection={selection} />}
      <Chart title="Processes" bars={processes} selection={selection} />
      <Chart title="Threads" aside={aside} bars={threads} selection={selection} />
    </>
  );
}

function CodeChart({ title, selection }: { title: "Libraries" | "Functions"; selection: Selection }) {
  // Every wait ends in the scheduler, and many allocations in the C++ library, which says nothing.
  const { event, measure } = selection.measure;
  const endsAlike = event === null || measure === "off-cpu" || measure === "wall";
  const [way, setWay] = useChoice(title.toLowerCase(), WAYS, endsAlike ? "own" : "self");
  const groups = useMemo(() => {
    const stacks = way === "total" ? selection.stacks : selection.stacks.map(way === "own" ? inOwnCode : innermost);
    return [...sumBy(stacks, ({ func }) => (title === "Functions" ? func : func.library)).values()];
  }, [selection, title, way]);
  const bar = ({ site: { func }, [way === "total" ? way : "self"]: weight }: Group): Bar => {
    const file = fileName(func.library);
    return title === "Functions"
      ? { name: func.name, note: file, weight, to: toFunction(func) }
      : {
          name: file,
          note: func.library.slice(0, -file.length - 1),
          weight,
          to: { view: "table", filter: func.library },
        };
  };
  const aside = <Segments choices={WAYS} active={way} onSelect={setWay} />;
  return (
    <Chart title={title} aside={aside} bars={groups.map(bar)} selection={selection} isDisjoint={way !== "total"} />
  );
}

function Details({ model: { data }, event }: { model: Model; event: string | null }) {
  const { details, filters, version } = data.recording;
  const quoted = (data.sources ?? []).flatMap((source) => source.path ?? []);
  const rows: [string, string][] = [
    ...details,
    ["Event", event ?? ""],
    ["Filters", filters.join(" ")],
    ["Source quoted", quoted.join("\n")],
    ["Report by", `hiprofiler ${version}`],
  ];
  return (
    <Card title="Recording">
      <dl class="details">
        {rows
          .filter(([, text]) => text !== "")
          .flatMap(([title, text]) => [<dt key={title}>{title}</dt>, <dd key={`${title}:`}>{text}</dd>])}
      </dl>
    </Card>
  );
}

function Held({ selection: { model, stacks } }: { selection: Selection }) {
  const pids = new Set(stacks.map(({ thread }) => thread.pid));
  const open = (name: string) => {
    const func = model.functions.find((func) => func.name === name);
    if (func) go(toFunction(func));
  };
  return (
    <Card title="Held over time, by process and stack">
      <HeldCurves curves={model.data.held.filter(({ pid }) => pids.has(pid))} onChoose={open} />
    </Card>
  );
}

export function Caveats({ model }: { model: Model }) {
  const { losses, warnings } = model.data.recording;
  return (
    <>
      {losses.length > 0 && (
        <Notice kind="warning">{`The trace is missing data, so any figure may be too low.\n${losses.join("\n")}`}</Notice>
      )}
      {warnings.length > 0 && <Notice kind="warning">{warnings.join("\n")}</Notice>}
    </>
  );
}

export function Overview({ selection }: { selection: Selection }) {
  const { model, measure, stacks, total } = selection;
  const { duration_ns, range_ns, losses } = model.data.recording;
  const cut = stacks.filter((stack) => stack.sites.at(-1)?.func.name === "[truncated]");
  const truncated = cut.reduce((sum, stack) => sum + stack.weight, 0);
  const seconds = (ns: number) => formatCount(ns / 1e9);
  return (
    <div class="page">
      <dl class="figures">
        <Figure title={titleOf(measure, model.data.measures)}>{formatTotal(total, measure)}</Figure>
        {measure.measure !== "allocations" && (
          <Figure title={countTitle(measure)}>
            {formatCount(stacks.reduce((sum, stack) => sum + stack.count, 0))}
          </Figure>
        )}
        <Figure
          title={range_ns ? "Range" : "Duration"}
          note={range_ns ? `of ${formatDuration(duration_ns)}` : undefined}
        >
          {range_ns ? `${seconds(range_ns[0])} – ${seconds(range_ns[1])} s` : formatDuration(duration_ns)}
        </Figure>
        <Figure title="Truncated stacks" isAlarming={truncated > total / 20}>
          {percent(truncated, total)}
        </Figure>
        <Figure title="Losses" isAlarming={losses.length > 0}>
          {losses.length > 0 ? "Some" : "None reported"}
        </Figure>
      </dl>
      <CutStacks cuts={cutsOf(selection)} total={total} />
      <Caveats model={model} />
      <div class="cards">
        {total > 0 && (
          <>
            {isHeap(measure.measure) && <Held selection={selection} />}
            <CodeChart title="Functions" selection={selection} />
            <CodeChart title="Libraries" selection={selection} />
            <ThreadCharts selection={selection} />
          </>
        )}
        <Details model={model} event={measure.event} />
      </div>
    </div>
  );
}
