import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { Button, Cut, formatPercent, TextInput, useTheme } from "../shared";
import { useAddress, useChoice } from "../shared/address";
import type { Flame } from "../timeline/types";
import { isHeap, ORIGINS, Palette } from "./colours";
import { FlameCanvas } from "./FlameCanvas";
import { findMatches, type Path } from "./layout";
import { Segments } from "./Segments";
import {
  type Callable,
  type FlameSource,
  formatPair,
  formatTotal,
  formatWeight,
  type Matcher,
  nameTest,
  type Pair,
} from "./source";
import { sourceOf } from "./tree";
import { zoomOf, zoomToText } from "./zoom";

const DIRECTIONS = [
  { id: "top-down", label: "Top-down", title: "Each function above those that it calls" },
  { id: "bottom-up", label: "Bottom-up", title: "Each function above those that call it" },
] as const;

/** It is as tall as its graph, and scrolls inside if its parent or the window is shorter. */
export function FlameGraph({ tree }: { tree: Flame }) {
  return (
    <FlameView source={useMemo(() => sourceOf(tree), [tree])}>
      <CutStacks cuts={tree.cuts} total={tree.total} />
    </FlameView>
  );
}

/** Why some stacks begin at `[truncated]`. */
export function CutStacks({ cuts, total }: { cuts: readonly (readonly [string, number])[]; total: number }) {
  if (cuts.length === 0) return null;
  return (
    <section class="flame-notes muted" aria-label="Truncated stacks">
      {cuts
        .toSorted(([, a], [, b]) => b - a)
        .map(([reason, weight]) => (
          <span key={reason}>
            {formatPercent(weight, total)} is truncated: {reason}.
          </span>
        ))}
    </section>
  );
}

function matcherFor(query: string): { matches?: Matcher; problem?: string } {
  const [{ test, problem }, verdicts] = [nameTest(query), new Map<Callable, boolean>()];
  if (!test) return { problem };
  const matches = (callable: Callable) => {
    const verdict = verdicts.get(callable) ?? test(callable.name);
    verdicts.set(callable, verdict);
    return verdict;
  };
  return { matches };
}

interface FlameViewProps {
  source: FlameSource;
  onOpen?: (callable: Callable) => void;
  /** One more for its bar. */
  choice?: ComponentChildren;
  /** Between the bar and the graph. */
  children?: ComponentChildren;
}

export function FlameView({ source, onOpen, choice, children }: FlameViewProps) {
  const [direction, setDirection] = useChoice("direction", DIRECTIONS, "top-down");
  const [[query, setQuery], [zoomText, setZoomText]] = [useAddress("find"), useAddress("zoom", true)];
  const root = useMemo(() => source.root(direction), [source, direction]);
  const zoom = useMemo(() => zoomOf(zoomText, root), [zoomText, root]);
  const [zoomed, setZoom] = [zoom.at(-1) ?? root, (path: Path) => setZoomText(zoomToText(path))];
  const { matches, problem } = useMemo(() => matcherFor(query), [query]);
  const matched = useMemo(() => matches && source.matched(matches), [source, matches]);
  const isMatched = matched && (matched.weight > 0 || matched.pair?.some(Boolean));
  const share = ({ weight, pair }: { weight: number; pair?: Pair }) =>
    pair
      ? formatPair(pair, source.unit)
      : `${formatPercent(weight, source.total)} · ${formatWeight(weight, source.unit)}`;
  const total = source.pair ? formatPair(source.pair, source.unit) : formatTotal(source.total, source);

  const pressInSearch = (event: KeyboardEvent) => {
    if (event.key === "Enter" && matches) {
      const found = findMatches(root, matches);
      const next = found.findIndex((path) => path.at(-1) === zoomed) + 1;
      setZoom(found[next % found.length] ?? zoom);
    } else if (event.key === "Escape" && query !== "") {
      setQuery("");
      event.stopPropagation();
    }
  };

  if (source.total === 0 && !source.pair?.some(Boolean))
    return <div class="flame flame-empty muted">There are no stacks here.</div>;
  return (
    <div class="flame">
      <div class="flame-bar">
        {choice}
        <Segments choices={DIRECTIONS} active={direction} onSelect={setDirection} />
        <TextInput
          label="Search functions"
          value={query}
          isInvalid={!!problem}
          onValue={setQuery}
          onKeyDown={pressInSearch}
        />
        <span class="flame-matched" role="status" title="Enter zooms to each match in turn">
          {problem}
          {matched && !isMatched && (matched.isLowerBound ? "No match among the larger calls" : "No match")}
          {isMatched && `Matched ${matched.isLowerBound ? "at least " : ""}${share(matched)}`}
        </span>
        <span class="flame-zoomed">
          {zoomed.callable ? (
            <span class="mono">
              <Cut name={zoomed.callable.name} />
            </span>
          ) : (
            <Legend source={source} />
          )}
          <span>{zoomed.callable ? share(zoomed) : `Total ${total}`}</span>
        </span>
        {onOpen && zoomed.callable && (
          <Button onClick={() => zoomed.callable && onOpen(zoomed.callable)}>Open function</Button>
        )}
        {zoom.length > 1 && <Button onClick={() => setZoom([])}>Reset zoom</Button>}
      </div>
      {children}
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

function Legend({ source: { measure, pair } }: { source: FlameSource }) {
  const palette = new Palette(measure, useTheme());
  const ofOrigins = (isHeap(measure) ? ([0, 1] as const) : ([0, 1, 2] as const)).map((origin) => [
    ORIGINS[origin],
    palette.ofOrigin(origin),
  ]);
  const ofChanges = Object.entries({ Less: palette.ofChange([1, 0], [1, 1]), More: palette.ofChange([0, 1], [1, 1]) });
  return (
    <span class="flame-keys muted">
      <span>
        {(pair ? ofChanges : ofOrigins).map(([name, background]) => (
          <span key={name}>
            <i style={{ background }} />
            {name}
          </span>
        ))}
      </span>
    </span>
  );
}
