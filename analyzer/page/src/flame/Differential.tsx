// Two profiles in one graph. One gives the widths, and the colours say what changed.
import { useMemo } from "preact/hooks";
import { Cut } from "../shared";
import { useAddress, useChoice } from "../shared/address";
import type { Comparison } from "../timeline/types";
import { FlameView } from "./FlameView";
import { Segments } from "./Segments";
import { type Branch, type FlameSource, fileName, formatChange, type Pair } from "./source";
import { sourceOf } from "./tree";

const SIDES = [
  { id: "before", label: "Before", title: "Widths are of the first, which shows what has gone" },
  { id: "after", label: "After", title: "Widths are of the second" },
] as const;

/** Two builds seldom share a folder. */
const keyOf = ({ callable }: Branch) => `${callable?.name}\n${fileName(callable?.library ?? "")}`;

function compared(sides: readonly FlameSource[], shown: 0 | 1, divisor: number): FlameSource {
  const [own, other] = [sides[shown], sides[1 - shown]] as [FlameSource, FlameSource];
  const pairOf = (mine: number, theirs = 0): Pair => (shown ? [theirs, mine / divisor] : [mine, theirs / divisor]);
  const paired = (branch: Branch, twin?: Branch): Branch => {
    let children: Branch[] | undefined;
    const pairChildren = () => {
      const twins = new Map(twin?.children().map((child) => [keyOf(child), child]));
      return branch.children().map((child) => paired(child, twins.get(keyOf(child))));
    };
    return { ...branch, pair: pairOf(branch.weight, twin?.weight), children: () => (children ??= pairChildren()) };
  };
  return {
    ...own,
    pair: pairOf(own.total, other.total),
    root: (direction) => paired(own.root(direction), other.root(direction)),
    matched(matches) {
      const [mine, theirs] = [own.matched(matches), other.matched(matches)];
      return { ...mine, pair: pairOf(mine.weight, theirs.weight) };
    },
  };
}

export function Differential({ comparison: { trees, divisor, changes } }: { comparison: Comparison }) {
  const [side, setSide] = useChoice("side", SIDES, trees[1].total > 0 ? "after" : "before");
  const [, setQuery] = useAddress("find");
  const sides = useMemo(() => trees.map(sourceOf), [trees]);
  const source = useMemo(() => compared(sides, side === "after" ? 1 : 0, divisor), [sides, side, divisor]);
  return (
    <FlameView source={source} choice={<Segments choices={SIDES} active={side} onSelect={setSide} />}>
      <section class="flame-notes" aria-label="Largest changes">
        {changes.map(([name, change]) => (
          <button key={name} type="button" class="link" title="Its own weight" onClick={() => setQuery(name)}>
            <Cut name={name} /> <b class={change > 0 ? "grown" : ""}>{formatChange(change, source.unit)}</b>
          </button>
        ))}
        {divisor !== 1 && (
          <span class="muted">Later weights are divided by {divisor.toPrecision(3)}, to compare equal work.</span>
        )}
      </section>
    </FlameView>
  );
}
