// Sums of stacks by any key. A key that comes twice in a stack, as with recursion, is charged once.
import { originOf } from "../flame";
import { at, type Func, type Site, type Stack, type Thread } from "./model";

export interface Sum {
  /** Of the stacks that have the key anywhere. */
  total: number;
  /** Of those that have it innermost. */
  self: number;
  /** The samples in `total`. */
  count: number;
}

/** With the first thread and site that had the key. */
export interface Group extends Sum {
  thread: Thread;
  site: Site;
}

/** A site with no key is not counted. `index` is 0 for the innermost site. */
type KeyOf<Key> = (site: Site, index: number, stack: Stack) => Key | undefined;

export function sumBy<Key>(stacks: readonly Stack[], keyOf: KeyOf<Key>): Map<Key, Group> {
  const groups = new Map<Key, Group & { last?: Stack }>();
  for (const stack of stacks) {
    stack.sites.forEach((site, index) => {
      const key = keyOf(site, index, stack);
      if (key === undefined) return;
      let group = groups.get(key);
      if (!group) {
        group = { total: 0, self: 0, count: 0, thread: stack.thread, site, last: undefined };
        groups.set(key, group);
      }
      if (group.last === stack) return;
      group.last = stack;
      group.total += stack.weight;
      group.count += stack.count;
      if (index === 0) group.self += stack.weight;
    });
  }
  return groups;
}

/** Heaviest first. */
export function sumByThread(stacks: readonly Stack[], keyOf: (thread: Thread) => string): [string, Group][] {
  const groups = new Map<string, Group>();
  for (const { thread, sites, weight, count } of stacks) {
    const key = keyOf(thread);
    const group = groups.get(key) ?? { total: 0, self: 0, count: 0, thread, site: at(sites, 0) };
    group.total += weight;
    group.self += weight;
    group.count += count;
    groups.set(key, group);
  }
  return [...groups].sort(([, a], [, b]) => b.total - a.total);
}

/** The functions that call `func` directly, or those that it calls. */
export function neighbours(stacks: readonly Stack[], func: Func, side: "callers" | "callees"): Group[] {
  const step = side === "callers" ? -1 : 1;
  const isBeside = (index: number, { sites }: Stack) => index + step >= 0 && sites[index + step]?.func === func;
  return [...sumBy(stacks, (site, index, stack) => (isBeside(index, stack) ? site.func : undefined)).values()];
}

/** The weight that ends in a function or in what was inlined into it, which is what its instructions add up to. */
export function inOwnInstructions(stacks: readonly Stack[], func: Func): number {
  const endsInIt = ({ sites }: Stack) => sites.find((site) => site.func === func || !site.isInlined)?.func === func;
  return stacks.filter(endsInIt).reduce((sum, stack) => sum + stack.weight, 0);
}

export function innermost(stack: Stack): Stack {
  return { ...stack, sites: [at(stack.sites, 0)] };
}

/** The stack as its innermost function of the program, or failing that of a system library, or of the kernel. */
export function inOwnCode(stack: Stack): Stack {
  const from = (origin: number) =>
    stack.sites.find(({ func }) => !func.library.startsWith("[") && originOf(func.library) === origin);
  return { ...stack, sites: [from(0) ?? from(1) ?? at(stack.sites, 0)] };
}
