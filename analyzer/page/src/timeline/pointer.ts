// What the mouse does on the lanes and on the ruler.
import { formatCount, formatDuration, formatMoment, formatValue } from "../shared";
import { marksAt, marksBetween } from "./paint/lanes";
import type { Scene } from "./paint/rows";
import { countWhile, isCounter, rowsBetween } from "./rows";
import type { Store } from "./store";
import type { Item } from "./types";

/** How near the pointer must come to a thin mark, and how far it must move to begin a drag. */
const REACH_PIXELS = 3;

interface Hit {
  title: string;
  note: string;
  item?: Item;
}

function hitAt({ store, loader, rows, scrollTop }: Scene, x: number, y: number): Hit | undefined {
  const [row] = rowsBetween(rows, scrollTop + y, scrollTop + y);
  if (!row || row.isHeading) return undefined;
  const within = scrollTop + y - row.top;
  const strip = row.strips.findLast((strip) => strip.top <= within) ?? row.strips[0];
  const [held, time] = [strip && loader.get(strip.id), store.timeAt(x)];
  if (!strip || !held) return undefined;

  if (isCounter(strip.lane)) {
    const swing = held.swings?.[countWhile(held.swings, ([start]) => start <= time) - 1];
    if (!swing || time > (row.group.end ?? Infinity)) return undefined;
    const [since, least, greatest, last] = swing;
    const show = (value: number) => formatValue(value, strip.lane.unit);
    const isCrowded = least !== greatest && time - since <= held.step;
    const title = isCrowded ? `${show(least)} to ${show(greatest)}` : show(last);
    return { title, note: `${strip.lane.name} · ${isCrowded ? "around" : "since"} ${formatMoment(since)}` };
  }

  const depth = Math.min(Math.max(Math.floor((within - strip.top) / strip.lineHeight), 0), strip.lines - 1);
  const reach = store.timeAt(x + REACH_PIXELS) - time;
  // A short mark in reach wins over a long one under the pointer, which is easy to hit elsewhere.
  const distance = (start: number, dur: number) =>
    dur < reach ? Math.abs(start + dur / 2 - time) : reach + Math.max(start - time, time - start - dur, 0);
  const near = marksBetween(marksAt(held, depth), time - reach, time + reach);
  const [mark] = near.sort((a, b) => distance(a[0], a[1]) - distance(b[0], b[1]));
  if (!mark) return undefined;
  const [start, dur, label, tableRow, count] = mark;
  const own = dur > 0 ? formatDuration(dur) : formatMoment(start);
  return {
    title: held.labels[label]?.[0] ?? "",
    note: count > 1 ? `and ${formatCount(count - 1)} more: zoom in to part them` : own,
    item: { lane: strip.id, depth, row: tableRow, start, dur },
  };
}

/** Calls `move` until the button that `event` pressed is released, and then `end`. */
export function followDrag(event: PointerEvent, move: (event: PointerEvent) => void, end?: () => void): void {
  const [element, done] = [event.currentTarget as HTMLElement, new AbortController()];
  element.setPointerCapture(event.pointerId);
  element.addEventListener("pointermove", move, { signal: done.signal });
  const finish = () => {
    done.abort();
    end?.();
  };
  for (const name of ["pointerup", "pointercancel"]) element.addEventListener(name, finish, { signal: done.signal });
}

/** The handlers of a canvas. Without a scene it is the ruler, where a drag selects in all rows. */
export function pointerHandlers(store: Store, scene?: Scene) {
  const onPointerDown = (down: PointerEvent) => {
    if (down.button > 1) return;
    const corner = (down.currentTarget as HTMLElement).getBoundingClientRect();
    const [x, y] = [down.clientX - corner.left, down.clientY - corner.top];
    if (down.shiftKey || down.button === 1 || down.pointerType === "touch") {
      down.preventDefault();
      let last = down.clientX;
      return followDrag(down, ({ clientX }) => {
        store.pan(last - clientX);
        last = clientX;
      });
    }
    const [anchor, anchorY] = [store.timeAt(x), y + (scene?.scrollTop ?? 0)];
    const inTrace = (time: number) => Math.round(Math.min(Math.max(time, 0), store.outline.duration));
    const drag = ({ clientX, clientY }: PointerEvent) => {
      if (!store.state.isDragging && Math.abs(clientX - down.clientX) <= REACH_PIXELS) return;
      const [time, otherY] = [store.timeAt(clientX - corner.left), anchorY + clientY - down.clientY];
      const rows = scene && rowsBetween(scene.rows, Math.min(anchorY, otherY), Math.max(anchorY, otherY));
      const [from, to] = [inTrace(Math.min(anchor, time)), inTrace(Math.max(anchor, time))];
      store.selectRange({ from, to, rows: rows?.length ? new Set(rows.map((row) => row.key)) : undefined }, true);
    };
    followDrag(down, drag, () => {
      const { range, isDragging } = store.state;
      if (isDragging) return range ? store.selectRange(range) : store.update({ isDragging: false });
      const [row] = scene ? rowsBetween(scene.rows, anchorY, anchorY) : [];
      const item = scene && hitAt(scene, x, y)?.item;
      if (row?.isHeading) store.toggle(row.key);
      else if (item) store.select(item);
      else if (row && store.isHeap(row)) store.selectRange({ from: 0, to: inTrace(anchor), rows: new Set([row.key]) });
      else store.deselect();
    });
  };

  const onPointerMove = (event: PointerEvent) => {
    const hit = scene && event.buttons === 0 ? hitAt(scene, event.offsetX, event.offsetY) : undefined;
    (event.currentTarget as HTMLElement).style.cursor = hit?.item ? "pointer" : "";
    const tooltip = hit && { x: event.clientX, y: event.clientY, title: hit.title, note: hit.note };
    store.update({ pointerX: event.offsetX, tooltip });
  };

  const onWheel = (event: WheelEvent) => {
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [across, down] = [event.deltaX * pixels, event.deltaY * pixels];
    if (event.shiftKey || Math.abs(across) > Math.abs(down)) {
      store.pan(across || down);
    } else if (event.ctrlKey || event.metaKey || !scene) {
      // A pinch comes as many small turns, and a wheel as few large ones.
      store.zoom(Math.exp(-Math.min(Math.max(down, -35), 35) / 100), event.offsetX);
    } else {
      return;
    }
    event.preventDefault();
  };

  return {
    onPointerDown,
    onPointerMove,
    onWheel,
    onPointerLeave: () => store.update({ pointerX: undefined, tooltip: undefined }),
    onDblClick: () => {
      const stretch = store.selected();
      if (stretch) store.focus(stretch);
    },
  };
}
