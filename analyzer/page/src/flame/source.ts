import { formatBytes, formatCount, formatDuration } from "../shared";

export type Unit = "nanoseconds" | "bytes" | "count";
export type Direction = "top-down" | "bottom-up";

export interface Callable {
  name: string;
  /** The path of its binary. */
  library: string;
}

/** In a comparison: a weight before, and after on the same scale. */
export type Pair = readonly [before: number, after: number];

/** A function on one path. */
export interface Branch {
  /** Missing at a root that stands for all stacks. */
  callable?: Callable;
  /** Of the stacks that pass through it or end in it. */
  weight: number;
  /** Of those that end in it. What neither this nor a child accounts for was too small to send. */
  own: number;
  pair?: Pair;
  /** Heaviest first, and the same objects each time. */
  children(): readonly Branch[];
}

export type Matcher = (callable: Callable) => boolean;

/** The stacks that a graph is drawn from. */
export interface FlameSource {
  /** `cpu`, `off-cpu`, `leaked`, or the name of an event. */
  measure: string;
  unit: Unit;
  total: number;
  pair?: Pair;
  root(direction: Direction): Branch;
  /** The weight of the stacks that have a match, and whether there may be more among those that were not sent. */
  matched(matches: Matcher): { weight: number; isLowerBound: boolean; pair?: Pair };
}

const compact = new Intl.NumberFormat("en-US", {
  notation: "compact",
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});

export function formatWeight(weight: number, unit: Unit): string {
  if (unit === "count" && weight >= 1e6) return compact.format(weight).replace(/[A-Z]/, " $&");
  return { nanoseconds: formatDuration, bytes: formatBytes, count: formatCount }[unit](weight);
}

/** With what it counts, where the unit does not say. */
export function formatTotal(weight: number, { unit, measure }: Pick<FlameSource, "unit" | "measure">): string {
  return formatWeight(weight, unit) + (unit === "count" ? ` ${measure}` : "");
}

export function formatChange(change: number, unit: Unit): string {
  return `${change < 0 ? "−" : "+"}${formatWeight(Math.round(Math.abs(change)), unit)}`;
}

/** `10.0 ms → 30.0 ms (+20.0 ms)` */
export function formatPair([before, after]: Pair, unit: Unit): string {
  const both = [before, after].map((weight) => formatWeight(Math.round(weight), unit));
  return `${both.join(" → ")} (${formatChange(after - before, unit)})`;
}

export function fileName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** Part of a name in any case, or a regular expression between slashes. An empty query has no test. */
export function nameTest(query: string): { test?: (name: string) => boolean; problem?: string } {
  const [text, pattern] = [query.trim().toLowerCase(), /^\/(.+)\/$/.exec(query.trim())?.[1]];
  if (pattern === undefined) return text === "" ? {} : { test: (name) => name.toLowerCase().includes(text) };
  try {
    const expression = new RegExp(pattern);
    return { test: (name) => expression.test(name) };
  } catch (error) {
    return { problem: `Not a regular expression: ${String(error).split(": ").at(-1)?.toLowerCase()}` };
  }
}
