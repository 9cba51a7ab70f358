import { useMemo, useState } from "preact/hooks";
import { Button, formatPercent, TextInput, useTheme } from "../shared";
import type { FlameTree } from "../timeline/types";
import { isHeap, ORIGINS, Palette } from "./colours";
import { FlameCanvas } from "./FlameCanvas";
import { findMatches, type Path } from "./layout";
import { Segments } from "./Segments";
import { type Callable, type Direction, type FlameSource, formatWeight, type Matcher, nameTest } from "./source";
import { sourceOf } from "./tree";

const DIRECTIONS = [
  { id: "top-down", label: "Top-down", title: "Each function above those that it calls" },
  { id: "bottom-up", label: "Bottom-up", title: "Each function above those that call it" },
] as const;

/** It is as tall as its graph, and scrolls inside if its parent or the window is shorter. */
export function FlameGraph({ tree }: { tree: FlameTree }) {
  return <FlameView source={useMemo(() => sourceOf(tree), [tree])} />;
}

function matcherFor(query: string): Matcher | undefined {
  const [test, verdicts] = [nameTest(query), new Map<Callable, boolean>()];
  if (!test) return undefined;
  return (callable) => {
    const verdict = verdicts.get(callable) ?? test(callable.name);
    verdicts.set(callable, verdict);
    return verdict;
  };
}

export function FlameView({ source, onOpen }: { source: FlameSource; onOpen?: (callable: Callable) => void }) {
  const [direction, setDirection] = useState<Direction>("top-down");
  const [query, setQuery] = useState("");
  const [chosen, setZoom] = useState<Path>([]);
  const whole = useMemo(() => [source.root(direction)] as const, [source, direction]);
  const zoom = chosen[0] === whole[0] ? chosen : whole;
  const zoomed = zoom.at(-1) ?? whole[0];
  const matches = useMemo(() => matcherFor(query), [query]);
  const matched = useMemo(() => matches && source.matched(matches), [source, matches]);
  const share = (weight: number) => `${formatPercent(weight, source.total)} · ${formatWeight(weight, source.unit)}`;

  const pressInSearch = (event: KeyboardEvent) => {
    if (event.key === "Enter" && matches) {
      const found = findMatches(whole[0], matches);
      const next = found.findIndex((path) => path.at(-1) === zoomed) + 1;
      setZoom(found[next % found.length] ?? zoom);
    } else if (event.key === "Escape" && query !== "") {
      setQuery("");
      event.stopPropagation();
    }
  };

  if (source.total === 0) return <div class="flame flame-empty muted">There are no stacks here.</div>;
  return (
    <div class="flame">
      <div class="flame-bar">
        <Segments choices={DIRECTIONS} active={direction} onSelect={setDirection} />
        <TextInput label="Search functions" value={query} onValue={setQuery} onKeyDown={pressInSearch} />
        <span class="flame-matched" role="status" title="Enter zooms to each match in turn">
          {matched?.weight === 0 && (matched.isLowerBound ? "No match among the larger calls" : "No match")}
          {!!matched?.weight && `Matched ${matched.isLowerBound ? "at least " : ""}${share(matched.weight)}`}
        </span>
        <span class="flame-zoomed">
          {zoomed.callable ? <span class="mono">{zoomed.callable.name}</span> : <Legend measure={source.measure} />}
          <span>{zoomed.callable ? share(zoomed.weight) : `Total ${formatWeight(source.total, source.unit)}`}</span>
        </span>
        {onOpen && zoomed.callable && (
          <Button onClick={() => zoomed.callable && onOpen(zoomed.callable)}>Open function</Button>
        )}
        {zoom.length > 1 && <Button onClick={() => setZoom(whole)}>Reset zoom</Button>}
      </div>
      <FlameCanvas
        label="Flame graph"
        scale={source}
        zoom={zoom}
        onZoom={setZoom}
        hasSelf={direction === "top-down"}
        matches={matches}
        onOpen={onOpen}
      />
    </div>
  );
}

function Legend({ measure }: { measure: string }) {
  const palette = new Palette(measure, useTheme());
  return (
    <>
      {(isHeap(measure) ? ([0, 1] as const) : ([0, 1, 2] as const)).map((origin) => (
        <span key={origin} class="flame-key muted">
          <i style={{ background: palette.ofOrigin(origin) }} />
          {ORIGINS[origin]}
        </span>
      ))}
    </>
  );
}
