import type { FlameTree, Node } from "../timeline/types";
import type { Branch, Callable, Direction, FlameSource, Matcher } from "./source";

function rootOf(nodes: readonly Node[], callables: readonly Callable[], total: number): Branch {
  const tops: Branch[] = [];
  const lists: Branch[][] = [];
  // The nodes come heaviest first, so each list of children is in order.
  for (const [parent, callable, weight, own] of nodes) {
    const children: Branch[] = [];
    lists.push(children);
    (parent === null ? tops : lists[parent])?.push({
      callable: callables[callable],
      weight,
      own,
      children: () => children,
    });
  }
  return { weight: total, own: 0, children: () => tops };
}

/** The weight under matches, and the weight that was cut off outside them. */
function search(root: Branch, matches: Matcher): { found: number; unknown: number } {
  const sums = { found: 0, unknown: 0 };
  const pending = [root];
  for (let branch = pending.pop(); branch; branch = pending.pop()) {
    if (branch.callable && matches(branch.callable)) {
      sums.found += branch.weight;
      continue;
    }
    sums.unknown += branch.weight - branch.own;
    for (const child of branch.children()) {
      sums.unknown -= child.weight;
      pending.push(child);
    }
  }
  return sums;
}

export function sourceOf(tree: FlameTree): FlameSource {
  const callables = tree.functions.map(([name, library]) => ({ name, library: tree.libraries[library] ?? "" }));
  const roots: Record<Direction, Branch> = {
    "top-down": rootOf(tree.top_down, callables, tree.total),
    "bottom-up": rootOf(tree.bottom_up, callables, tree.total),
  };
  return {
    measure: tree.measure,
    unit: tree.unit,
    total: tree.total,
    root: (direction) => roots[direction],
    matched(matches) {
      const sums = Object.values(roots).map((root) => search(root, matches));
      return {
        weight: Math.max(...sums.map(({ found }) => found)),
        isLowerBound: sums.every(({ unknown }) => unknown > 0),
      };
    },
  };
}
