// A zoom as text for the address: which child to take at each step, and the name that this must lead to.
import type { Path } from "./layout";
import type { Branch } from "./source";

const MOST_NAME_LENGTH = 40;

const nameOf = (path: Path) => path.at(-1)?.callable?.name.slice(0, MOST_NAME_LENGTH) ?? "";

/** Such as `0x12.3x1.0x2_main`, since the heaviest child is usually taken many times in a row. */
export function zoomToText(path: Path): string {
  const runs: [index: number, count: number][] = [];
  for (const [depth, branch] of path.slice(1).entries()) {
    const [index, last] = [path[depth]?.children().indexOf(branch) ?? 0, runs.at(-1)];
    if (last?.[0] === index) last[1]++;
    else runs.push([index, 1]);
  }
  return runs.length === 0 ? "" : `${runs.map((run) => run.join("x")).join(".")}_${nameOf(path)}`;
}

/** The whole graph, if the text is of another. */
export function zoomOf(text: string, root: Branch): Path {
  const [, runs = "", name] = /^([\dx.]+)_(.*)$/s.exec(text) ?? [];
  const path = [root];
  for (const run of runs.split(".")) {
    const [index = 0, count = 0] = run.split("x").map(Number);
    for (let step = 0; step < count; step++) {
      const child = path.at(-1)?.children()[index];
      if (!child) return [root];
      path.push(child);
    }
  }
  return nameOf(path) === name ? path : [root];
}
