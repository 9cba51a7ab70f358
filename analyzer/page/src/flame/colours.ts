import type { Theme } from "../shared";
import type { Callable, Pair } from "./source";

/** Hues for the program, the system's libraries and the kernel. Each sort of weight has its own family. */
type Hues = readonly [number, number, number];
const ON_CPU: Hues = [48, 92, 235];
const OFF_CPU: Hues = [250, 200, 300];
const HEAP: Hues = [155, 118, 235];
const SYSTEM_LIBRARY = /^(\/usr|\/system|\/vendor|\/apex\/[^/]+)?\/lib(32|64)?\/|^\[vdso\]/;
const KERNEL = /^\[kernel|\.ko(\.\w+)?$/;

export const ORIGINS = ["Program", "System library", "Kernel"] as const;

export function isHeap(measure: string): boolean {
  return ["growing", "leaked", "peak", "allocated", "allocations"].includes(measure);
}

export function originOf(library: string): 0 | 1 | 2 {
  return KERNEL.test(library) ? 2 : SYSTEM_LIBRARY.test(library) ? 1 : 0;
}

/** From -1 to 1. A name always has the same shade, so that it can be followed from one graph to another. */
function shadeOf(name: string): number {
  let hash = 0;
  for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 0x9e3779b1);
  return hash / 2 ** 31;
}

export class Palette {
  readonly neutral: string;
  readonly faded: string;
  readonly match: string;
  private readonly hues: Hues;
  private readonly known = new Map<Callable, string>();

  constructor(
    measure: string,
    private readonly theme: Theme,
  ) {
    this.hues = measure === "off-cpu" ? OFF_CPU : isHeap(measure) ? HEAP : ON_CPU;
    [this.neutral, this.faded, this.match] =
      theme === "dark"
        ? ["oklch(0.7 0.015 260)", "oklch(0.29 0.014 260)", "oklch(0.74 0.19 330)"]
        : ["oklch(0.89 0.008 260)", "oklch(0.945 0.005 260)", "oklch(0.8 0.17 330)"];
  }

  /** Light in both themes, since a dark orange is a brown. */
  ofOrigin(origin: 0 | 1 | 2, shade = 0): string {
    const [lightness, chroma] = this.theme === "dark" ? [0.73, 0.115] : [0.84, 0.1];
    const hue = this.hues[origin] + shade * (origin === 0 ? 14 : 7);
    return `oklch(${lightness + (origin === 1 ? 0.05 : 0) + shade * 0.02} ${origin === 0 ? chroma : chroma * 0.8} ${hue})`;
  }

  /** Red for more and blue for less. The colour is full for a change that is large both for the call and for the whole. */
  ofChange([before, after]: Pair, whole: Pair): string {
    const size = Math.abs(after - before) / Math.sqrt(Math.max(before, after, 1) * Math.max(...whole, 1));
    const [strength, lightness] = [Math.min(2 * size, 1), this.theme === "dark" ? 0.76 : 0.92];
    return `oklch(${lightness - strength * (lightness - 0.72)} ${0.16 * strength} ${after > before ? 25 : 250})`;
  }

  of(callable: Callable | undefined): string {
    if (!callable || callable.library === "[truncated]" || callable.library === "[unknown]") return this.neutral;
    const colour = this.known.get(callable) ?? this.ofOrigin(originOf(callable.library), shadeOf(callable.name));
    this.known.set(callable, colour);
    return colour;
  }
}
