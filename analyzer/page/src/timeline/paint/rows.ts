// Draws the rows that are on the screen, and over them the selection.
import type { Loader, Wanted } from "../loader";
import { countWhile, depthsBetween, isCounter, type PlacedRow, rowsBetween } from "../rows";
import type { Store } from "../store";
import type { Item, Lane } from "../types";
import { marksAt, marksBetween, paintCounter, paintLine, paintLoss, paintUnwatched, scaleOf } from "./lanes";
import type { Surface } from "./surface";

/** Rows this near the screen are fetched too, so that scrolling finds them ready. */
const SPARE_PIXELS = 150;

export interface Scene {
  store: Store;
  loader: Loader;
  rows: PlacedRow[];
  scrollTop: number;
}

/** Gives the lanes that it needs. */
export function paintRows(surface: Surface, scene: Scene): Wanted {
  const { store, rows, scrollTop } = scene;
  const { palette, width, height } = surface;
  const { range, pointerX, isDragging } = store.state;
  const losses = store.rows.filter((row) => row.groupId === 0).flatMap((row) => row.lanes);
  const lossLanes = losses.filter((id) => store.outline.lanes[id]?.kind === "loss");
  for (const time of surface.ticks().times) surface.box(palette.faint, Math.round(surface.x(time)), 0, 1, height);

  for (const row of rowsBetween(rows, scrollTop, scrollTop + height)) {
    const top = row.top - scrollTop;
    if (row.isHeading) surface.box(palette.raised, 0, top, width, row.height);
    surface.box(palette.faint, 0, top + row.height - 1, width, 1);
    if (range && range.rows?.has(row.key) !== false) {
      const left = Math.round(surface.x(range.from));
      surface.box(palette.accent, left, top, Math.round(surface.x(range.to)) - left, row.height, 0.13);
    }
    paintStrips(surface, scene, row);
    for (const { lane, top: y, lines, lineHeight } of row.isHeading ? [] : row.strips) {
      if (lane.known) paintUnwatched(surface, lane.known, store.outline.duration, top + y, lines * lineHeight);
    }
    for (const id of row.isHeading ? [] : lossLanes) {
      const hit = row.strips.filter(({ lane }) => isHitBy(lane, store.outline.lanes[id]));
      const bands = hit.map((strip) => [top + strip.top, strip.lines * strip.lineHeight] as const);
      const marks = marksBetween(marksAt(scene.loader.get(id), 0), surface.view.from, surface.view.to);
      for (const [y, tall] of hit.length === row.strips.length ? [[top, row.height] as const] : bands) {
        for (const mark of marks) paintLoss(surface, mark, y, tall);
      }
    }
  }
  paintSelection(surface, scene);
  paintWakeup(surface, scene);
  if (pointerX !== undefined && !isDragging) surface.box(palette.muted, Math.floor(pointerX), 0, 1, height, 0.4);

  const wanted: Wanted = new Map(lossLanes.map((id) => [id, [0, 1]]));
  const [above, below] = [scrollTop - SPARE_PIXELS, scrollTop + height + SPARE_PIXELS];
  for (const row of rowsBetween(rows, above, below)) {
    for (const strip of row.strips) wanted.set(strip.id, depthsBetween(row, strip, above, below));
  }
  return wanted;
}

/** A thread may have been on any CPU, so every CPU's loss is its loss too. */
function isHitBy(lane: Lane, loss: Lane | undefined): boolean {
  if (lane.kind === "loss" || lane.source !== loss?.source) return false;
  return lane.cpu === undefined || loss.cpu === undefined || lane.cpu === loss.cpu;
}

function paintStrips(surface: Surface, { store, loader, scrollTop }: Scene, row: PlacedRow): void {
  for (const strip of row.strips) {
    const [held, top] = [loader.get(strip.id), row.top - scrollTop + strip.top];
    if (!held) continue;
    if (isCounter(strip.lane)) {
      const end = row.group.end ?? store.outline.duration;
      paintCounter(surface, strip, held, top, end);
      const { pointerX } = store.state;
      const time = pointerX === undefined ? Infinity : store.timeAt(pointerX);
      const swing = held.swings?.[countWhile(held.swings, ([start]) => start <= time) - 1];
      if (swing && time <= end) {
        const y = scaleOf(held, strip, top)(swing[3]);
        surface.rounded(surface.palette.fill(strip.lane.kind), Math.floor(pointerX ?? 0) - 2, y - 2.5, 5, 5, 2.5);
      }
      continue;
    }
    const [first, end] = depthsBetween(row, strip, scrollTop, scrollTop + surface.height);
    for (let depth = first; depth < end; depth++) {
      paintLine(surface, strip, held, depth, top + depth * strip.lineHeight, store.state.search);
    }
  }
}

/** The top and the height of an item's line, if it is among the rows. */
function lineOf({ rows, scrollTop }: Scene, item: Item): [number, number] | undefined {
  const row = rows.find((row) => row.lanes.includes(item.lane));
  const strip = row?.strips.find((strip) => strip.id === item.lane);
  if (!row || !strip || item.depth >= strip.lines) return undefined;
  return [row.top - scrollTop + strip.top + item.depth * strip.lineHeight, strip.lineHeight - 1];
}

function paintSelection(surface: Surface, scene: Scene): void {
  const { context, palette, height } = surface;
  const [{ item, range }, stretch] = [scene.store.state, scene.store.selected()];
  if (!stretch) return;
  const [left, right] = [Math.round(surface.x(stretch.from)), Math.round(surface.x(stretch.to))];
  for (const x of new Set([left, right]))
    surface.box(palette.accent, x - Number(x > left), 0, 1, height, range ? 0.8 : 0.3);
  const line = item && lineOf(scene, item);
  if (line) {
    Object.assign(context, { strokeStyle: palette.text, lineWidth: 2 });
    context.beginPath();
    context.roundRect(left - (right - left < 4 ? 2 : 0), line[0], Math.max(right - left, 4), line[1], 2);
    context.stroke();
  }
}

/** A dot on the waker at the moment of the wake-up, and a line from it to the thread that woke. */
function paintWakeup(surface: Surface, scene: Scene): void {
  const { context, palette } = surface;
  const { details } = scene.store.state;
  const own = details && lineOf(scene, details.item);
  if (!details?.wakeup || !own) return;
  const waker = details.wakeup.waker_state && lineOf(scene, details.wakeup.waker_state);
  const middle = ([top, height]: [number, number]) => top + height / 2;
  const [x, y] = [surface.x(details.wakeup.time), middle(waker ?? own)];
  Object.assign(context, { strokeStyle: palette.text, lineWidth: 1.5 });
  context.beginPath();
  context.moveTo(x, y);
  context.lineTo(x, middle(own));
  context.lineTo(Math.max(x, surface.x(details.item.start)), middle(own));
  context.stroke();
  surface.rounded(palette.background, x - 5, y - 5, 10, 10, 5);
  surface.rounded(palette.text, x - 3.5, y - 3.5, 7, 7, 3.5);
}
