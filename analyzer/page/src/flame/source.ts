import { formatBytes, formatCount, formatDuration } from "../shared";

export type Unit = "nanoseconds" | "bytes" | "count";
export type Direction = "top-down" | "bottom-up";

export interface Callable {
  name: string;
  /** The path of its binary. */
  library: string;
}

/** A function on one path. */
export interface Branch {
  /** Missing at a root that stands for all stacks. */
  callable?: Callable;
  /** Of the stacks that pass through it or end in it. */
  weight: number;
  /** Of those that end in it. What neither this nor a child accounts for was too small to send. */
  own: number;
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
  root(direction: Direction): Branch;
  /** The weight of the stacks that have a match, and whether there may be more among those that were not sent. */
  matched(matches: Matcher): { weight: number; isLowerBound: boolean };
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

export function fileName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** Part of a name in any case, or a regular expression between slashes. Nothing for an empty query. */
export function nameTest(query: string): ((name: string) => boolean) | undefined {
  const text = query.trim();
  if (text === "") return undefined;
  const pattern = /^\/(.+)\/$/.exec(text)?.[1];
  if (pattern !== undefined) {
    try {
      const expression = new RegExp(pattern);
      return (name) => expression.test(name);
    } catch {
      // It is still being typed, or is a path.
    }
  }
  const lower = text.toLowerCase();
  return (name) => name.toLowerCase().includes(lower);
}
