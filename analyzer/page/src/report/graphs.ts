// Flame graphs from whole stacks. A branch finds its children when they are first drawn, so zooming has no limit.
import type { Branch, FlameSource } from "../flame";
import { at, type Func, type Selection, type Stack } from "./model";

/** Some stacks, each with the index at which its path begins. */
type Paths = readonly (readonly [Stack, number])[];

/** `step` is 1 towards the callers, and -1 towards the callees. */
function branchOf(paths: Paths, depth: number, step: number, callable?: Func): Branch {
  const next = ([stack, start]: Paths[number]) => {
    const index = start + (depth + 1) * step;
    return index >= 0 && index < stack.sites.length ? at(stack.sites, index).func : undefined;
  };
  let [weight, own] = [0, 0];
  for (const path of paths) {
    weight += path[0].weight;
    if (!next(path)) own += path[0].weight;
  }
  let children: Branch[] | undefined;
  const group = () => {
    const groups = new Map<Func, Paths[number][]>();
    for (const path of paths) {
      const func = next(path);
      if (func && !groups.get(func)?.push(path)) groups.set(func, [path]);
    }
    return [...groups].map(([func, own]) => branchOf(own, depth + 1, step, func)).sort((a, b) => b.weight - a.weight);
  };
  return { callable, weight, own, children: () => (children ??= group()) };
}

export function wholeGraph({ measure, stacks, total }: Selection): FlameSource {
  const from = (start: (stack: Stack) => number, step: number) =>
    branchOf(
      stacks.map((stack) => [stack, start(stack)]),
      0,
      step,
    );
  const roots = { "top-down": from((stack) => stack.sites.length, -1), "bottom-up": from(() => -1, 1) };
  return {
    measure: measure.measure,
    unit: measure.unit,
    total,
    root: (direction) => roots[direction],
    matched(matches) {
      const found = stacks.filter((stack) => stack.sites.some((site) => matches(site.func)));
      return { weight: found.reduce((sum, stack) => sum + stack.weight, 0), isLowerBound: false };
    },
  };
}

/** All that leads to a function from its innermost call, or all that follows from its outermost. */
export function graphAround(stacks: readonly Stack[], func: Func, side: "callers" | "callees"): Branch {
  const paths = stacks.map((stack) => {
    const find = side === "callers" ? "findIndex" : "findLastIndex";
    return [stack, stack.sites[find]((site) => site.func === func)] as const;
  });
  return branchOf(paths, 0, side === "callers" ? 1 : -1, func);
}
