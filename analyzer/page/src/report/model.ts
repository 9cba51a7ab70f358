// The report's tables as objects, and the part of them that the reader has chosen.
import type { Callable } from "../flame";
import type { Line } from "./data";
import type { Data, Measure, Source } from "./types";

export interface Func extends Callable {
  id: number;
}

export interface Site {
  func: Func;
  line: Line | null;
  instruction: [listing: number, row: number] | null;
  /** Into the site after it. */
  isInlined: boolean;
}

export interface Thread {
  pid: number;
  tid: number;
  name: string;
  process: string;
  /** Its container, unit or cgroup. */
  service?: string;
}

/** Some weight on one stack of one thread. */
export interface Stack {
  thread: Thread;
  /** Innermost first. There is at least one. */
  sites: readonly Site[];
  weight: number;
  count: number;
}

/** An entry of a list that the report's own indices point into. */
export function at<T>(list: readonly T[], index: number): T {
  const found = list[index];
  if (found === undefined) throw new Error("The report's data is damaged.");
  return found;
}

export class Model {
  readonly functions: Func[];
  readonly sources: Map<number, Source>;
  private readonly sites: Site[];
  private readonly threads: Thread[];
  private readonly paths = new Map<number, Site[]>();

  constructor(readonly data: Data) {
    this.functions = data.functions.map(([name, library], id) => ({ id, name, library: at(data.libraries, library) }));
    this.sites = data.sites.map(([func, line, instruction, isInlined]) => ({
      func: at(this.functions, func),
      line,
      instruction,
      isInlined,
    }));
    const { processes, services } = data.recording;
    this.threads = data.threads.map(([pid, tid, name]) => ({
      pid,
      tid,
      name,
      process: processes[pid] ?? name,
      service: services[pid],
    }));
    this.sources = new Map(data.sources?.map((source) => [source.file, source]));
  }

  stacksOf(measure: Measure): Stack[] {
    return measure.samples.map(([thread, stack, weight, count]) => ({
      thread: at(this.threads, thread),
      sites: this.sitesOf(stack),
      weight,
      count,
    }));
  }

  private sitesOf(stack: number): Site[] {
    const sites = this.paths.get(stack) ?? [];
    for (let link = stack, back = sites.length === 0 ? 1 : 0; back > 0; link -= back) {
      sites.push(at(this.sites, at(this.data.innermost, link)));
      back = at(this.data.callers_back, link);
    }
    this.paths.set(stack, sites);
    return sites;
  }
}

/** What every view is of: one measure, of some threads. */
export interface Selection {
  model: Model;
  measure: Measure;
  stacks: readonly Stack[];
  total: number;
}

export const NO_SERVICE = "No service";

/** Scopes are text, so that they fit in the page's address. The empty one has every thread. */
export const scopeOf = {
  service: (thread: Thread) => `s${thread.service ?? NO_SERVICE}`,
  process: (thread: Thread) => `p${thread.pid}`,
  thread: (thread: Thread) => `t${thread.tid}:${thread.name}`,
  name: (thread: Thread) => `n${thread.name}`,
};

export function select(model: Model, measure: Measure, all: readonly Stack[], scope: string): Selection {
  const threads = [...new Set(all.map((stack) => stack.thread))];
  const chosen = new Set(threads.filter((thread) => Object.values(scopeOf).some((of) => of(thread) === scope)));
  const stacks = scope === "" ? all : all.filter((stack) => chosen.has(stack.thread));
  return { model, measure, stacks, total: stacks.reduce((sum, stack) => sum + stack.weight, 0) };
}

/** The weight of its stacks that are not whole, by the reason. */
export function cutsOf({ measure, stacks }: Selection): [string, number][] {
  const [tids, sums] = [new Set(stacks.map(({ thread }) => thread.tid)), new Map<string, number>()];
  for (const [tid, reason, weight] of measure.cuts) {
    if (tids.has(tid)) sums.set(reason, (sums.get(reason) ?? 0) + weight);
  }
  return [...sums];
}

const TITLES = new Map([
  ["cpu", "On CPU"],
  ["off-cpu", "Off CPU"],
  ["wall", "On and off CPU"],
  ["growing", "Keeps growing"],
  ["leaked", "Leaked"],
  ["peak", "At the peak"],
  ["allocated", "Allocated"],
  ["allocations", "Allocations"],
]);

export function titleOf(measure: Measure, all: readonly Measure[]): string {
  const hasTwin = all.some((other) => other !== measure && other.measure === measure.measure);
  return (hasTwin ? measure.event : TITLES.get(measure.measure)) ?? measure.measure;
}

/** What a stack's count is of. */
export function countTitle(measure: Measure): string {
  return measure.event === null ? "Blocks" : measure.measure === "off-cpu" ? "Waits" : "Samples";
}
