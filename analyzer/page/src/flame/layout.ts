// Places the branches that are wide enough to see. Nothing here recurses, since a stack can have thousands of frames.
import type { Branch, Matcher } from "./source";

export const ROW_PIXELS = 20;
const NARROWEST_PIXELS = 2;

/** From the root to a branch. */
export type Path = readonly Branch[];

export interface Box {
  /** For a remainder, the branch above it. */
  branch: Branch;
  /** Whether it stands for all the children that are too narrow to draw or were too light to send. */
  isRemainder: boolean;
  weight: number;
  parent?: Box;
  depth: number;
  x: number;
  width: number;
}

/** The boxes of each row, from left to right. The last of `zoom`, and all above it, fill the width. */
export function layOut(zoom: Path, width: number): Box[][] {
  const rows: Box[][] = [];
  for (const [depth, branch] of zoom.entries()) {
    rows.push([{ branch, isRemainder: false, weight: branch.weight, parent: rows.at(-1)?.[0], depth, x: 0, width }]);
  }
  const scale = width / Math.max(zoom.at(-1)?.weight ?? 0, 1);
  for (let above = rows.at(-1) ?? []; above.length > 0; ) {
    const row: Box[] = [];
    for (const parent of above.filter((box) => !box.isRemainder)) {
      let [x, left] = [parent.x, parent.weight - parent.branch.own];
      const place = (branch: Branch, weight: number, isRemainder: boolean) =>
        row.push({ branch, isRemainder, weight, parent, depth: parent.depth + 1, x, width: weight * scale });
      for (const child of parent.branch.children()) {
        if (child.weight * scale < NARROWEST_PIXELS) break;
        place(child, child.weight, false);
        x += child.weight * scale;
        left -= child.weight;
      }
      if (left * scale >= NARROWEST_PIXELS / 2) place(parent.branch, left, true);
    }
    if (row.length > 0) rows.push(row);
    above = row;
  }
  return rows;
}

export function boxAt(rows: readonly Box[][], x: number, y: number): Box | undefined {
  return rows[Math.floor(y / ROW_PIXELS)]?.find((box) => x >= box.x && x < box.x + box.width);
}

/** For a remainder, the path to the branch above it. */
export function pathTo(box: Box): Path {
  const path: Branch[] = [];
  for (let at: Box | undefined = box; at; at = at.parent) {
    if (!at.isRemainder) path.push(at.branch);
  }
  return path.reverse();
}

/** The box that an arrow key leads to. */
export function neighbour(rows: readonly Box[][], box: Box, key: string): Box | undefined {
  const row = rows[box.depth] ?? [];
  if (key === "ArrowUp") return box.parent;
  if (key === "ArrowDown") return rows[box.depth + 1]?.find((below) => below.parent === box);
  if (key === "ArrowLeft") return row[row.indexOf(box) - 1];
  if (key === "ArrowRight") return row[row.indexOf(box) + 1];
  return undefined;
}

/** The paths to the outermost matches, heaviest first. In a huge tree, those among the branches nearest the root. */
export function findMatches(root: Branch, matches: Matcher): Path[] {
  const [MOST_VISITED, MOST_FOUND] = [300_000, 100];
  const parents = new Map<Branch, Branch>();
  const found: Branch[] = [];
  const queue = [root];
  for (const branch of queue) {
    if (branch.callable && matches(branch.callable)) {
      found.push(branch);
    } else if (queue.length < MOST_VISITED) {
      for (const child of branch.children()) {
        parents.set(child, branch);
        queue.push(child);
      }
    }
  }
  found.sort((a, b) => b.weight - a.weight);
  return found.slice(0, MOST_FOUND).map((branch) => {
    const path: Branch[] = [];
    for (let at: Branch | undefined = branch; at; at = parents.get(at)) path.push(at);
    return path.reverse();
  });
}
