import { useMemo } from "preact/hooks";
import { FlameCanvas, formatWeight, Segments, zoomOf, zoomToText } from "../flame";
import { type Column, formatCount, Notice, Table } from "../shared";
import { useAddress, useChoice } from "../shared/address";
import { Disassembly } from "./Disassembly";
import { graphAround } from "./graphs";
import { countTitle, type Func, type Selection, type Stack } from "./model";
import { Card, Figure, FunctionLink, libraryColumn, percent, weightColumn } from "./parts";
import { go, toFunction } from "./place";
import { SourceView } from "./SourceView";
import { type Group, inOwnInstructions, neighbours, sumBy } from "./sums";

const PARTS = [
  { id: "", label: "Callers and callees" },
  { id: "source", label: "Source" },
  { id: "disassembly", label: "Disassembly" },
] as const;

/** A function, with the stacks that it is in and their weight. */
export interface Focus {
  selection: Selection;
  func: Func;
  stacks: readonly Stack[];
  total: number;
}

function Side({ focus, side }: { focus: Focus; side: "callers" | "callees" }) {
  const { selection, func, stacks, total } = focus;
  const rows = useMemo(() => neighbours(stacks, func, side), [stacks, func, side]);
  const root = useMemo(() => graphAround(stacks, func, side), [stacks, func, side]);
  const [zoomText, setZoom] = useAddress(side, true);
  const zoom = useMemo(() => zoomOf(zoomText, root), [zoomText, root]);
  const columns: Column<Group>[] = [
    weightColumn("Share", (row) => row.total, selection, total),
    { title: "Function", value: ({ site }) => site.func.name, render: ({ site }) => <FunctionLink func={site.func} /> },
    libraryColumn(({ site }) => site.func.library),
  ];
  return (
    <Card title={side === "callers" ? "Callers" : "Callees"}>
      {rows.length === 0 ? (
        <p class="muted">
          {side === "callers" ? "It is the outermost function of its stacks." : "It calls nothing in these stacks."}
        </p>
      ) : (
        <>
          <div class="scrolling weights neighbours">
            <Table columns={columns} rows={rows} sort={{ column: 0, descending: true }} />
          </div>
          <FlameCanvas
            label={`Flame graph of ${side}`}
            scale={{ ...selection.measure, total }}
            zoom={zoom}
            onZoom={(path) => setZoom(zoomToText(path))}
            hasSelf={side === "callees"}
            onOpen={(callable) => go(toFunction(callable as Func))}
          />
        </>
      )}
    </Card>
  );
}

export function FunctionView({ selection, func }: { selection: Selection; func: Func }) {
  const [part, setPart] = useChoice("part", PARTS, "");
  const [focus, sum] = useMemo(() => {
    const stacks = selection.stacks.filter((stack) => stack.sites.some((site) => site.func === func));
    const sum = sumBy(stacks, (site) => (site.func === func ? func : undefined)).get(func);
    return [{ selection, func, stacks, total: sum?.total ?? 0 }, sum];
  }, [selection, func]);
  const inCode = useMemo(() => inOwnInstructions(focus.stacks, func), [focus]);
  const figure = (title: string, weight = 0) => (
    <Figure title={title} note={formatWeight(weight, selection.measure.unit)}>
      {percent(weight, selection.total)}
    </Figure>
  );
  return (
    <div class="page">
      <div class="subject">
        <div>
          <h2 class="mono">{func.name}</h2>
          <div class="muted">{func.library}</div>
        </div>
        <dl class="figures">
          {figure("Self", sum?.self)}
          {inCode > (sum?.self ?? 0) && figure("Self, with inlined calls", inCode)}
          {figure("Total", sum?.total)}
          <Figure title={countTitle(selection.measure)}>{formatCount(sum?.count ?? 0)}</Figure>
        </dl>
      </div>
      <div class="bar">
        <Segments choices={PARTS} active={part} onSelect={setPart} />
        <span class="muted">Shares below are of this function's total.</span>
      </div>
      {!sum ? (
        <Notice>This function is in none of the chosen stacks.</Notice>
      ) : part === "source" ? (
        <SourceView focus={focus} />
      ) : part === "disassembly" ? (
        <Disassembly focus={focus} />
      ) : (
        <div class="cards">
          <Side focus={focus} side="callers" />
          <Side focus={focus} side="callees" />
        </div>
      )}
    </div>
  );
}
