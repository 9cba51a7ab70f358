// The whole trace in one strip: how busy it is, its late frames and losses, and the part that is on the screen.
import { useMemo } from "preact/hooks";
import { formatDuration } from "../shared";
import { useGet } from "../shared/api";
import { type Surface, useCanvas } from "./paint/surface";
import { followDrag } from "./pointer";
import { countWhile } from "./rows";
import type { Window } from "./shapes";
import { type Store, useStore } from "./store";
import type { Kind } from "./types";

const HEIGHT = 32;
const STEPS = 400;
const MOST_LANES = 256;
/** The first of these that the trace has shows how busy it is. */
const MEASURES: readonly (readonly [Kind, string])[] = [
  ["cpu", "CPU use"],
  ["samples", "Samples"],
  ["slices", "Slices"],
  ["plugin_slices", "Slices"],
  ["heap", "Heap"],
  ["log", "Log"],
];

/** How much happens in each step, from 0 to 1. */
function loadOf(answer: Window, ids: number[], step: number, isByCount: boolean): number[] {
  const load = new Array<number>(STEPS).fill(0);
  for (const { id, lines, swings = [] } of answer.lanes) {
    for (let at = 0; swings.length > 0 && at < STEPS; at++) {
      const swing = swings[countWhile(swings, ([time]) => time < (at + 1) * step) - 1];
      load[at] = (load[at] ?? 0) + (swing?.[3] ?? 0);
    }
    for (const [start, dur, , , count, busyPercent] of ids.includes(id) ? (lines?.[0] ?? []) : []) {
      const last = Math.min(Math.floor((start + dur) / step), STEPS - 1);
      for (let at = Math.max(Math.floor(start / step), 0); at <= last; at++) {
        const inside = Math.min(start + dur, (at + 1) * step) - Math.max(start, at * step);
        load[at] = (load[at] ?? 0) + (isByCount ? count : (inside * busyPercent) / 100);
      }
    }
  }
  const greatest = Math.max(...load, 1);
  return load.map((value) => value / greatest);
}

export function Overview({ store }: { store: Store }) {
  const { only } = useStore(store, "only");
  const { duration, lanes } = store.outline;
  const step = Math.ceil((duration + 1) / STEPS);
  const [kind, title] = MEASURES.find(([kind]) => lanes.some((lane) => lane.kind === kind)) ?? [undefined, "Time"];
  const idsOf = (...kinds: (Kind | undefined)[]) =>
    store.rows
      .filter(store.passes)
      .flatMap((row) => row.lanes.filter((id) => kinds.includes(lanes[id]?.kind)))
      .slice(0, MOST_LANES);
  const [measured, flagged] = useMemo(() => [idsOf(kind), idsOf("frames", "loss")], [only]);
  const wanted = [...measured, ...flagged].map((id) => `${id}:0-1`).join();
  const { data } = useGet<Window>(`${store.path}/window`, {
    from: 0,
    to: duration,
    step,
    lanes: wanted,
    only: only.join(),
  });
  const load = useMemo(() => (data ? loadOf(data, measured, step, kind === "samples" || kind === "log") : []), [data]);

  const paint = (surface: Surface) => {
    const { palette, context } = surface;
    context.beginPath();
    context.moveTo(surface.x(0), HEIGHT);
    load.forEach((value, at) => {
      context.lineTo(surface.x((at + 0.5) * step), HEIGHT - value * (HEIGHT - 9));
    });
    context.lineTo(surface.x(duration), HEIGHT);
    Object.assign(context, { fillStyle: palette.fill("activity"), globalAlpha: 0.6 });
    context.fill();
    context.globalAlpha = 1;
    for (const { lines } of data?.lanes.filter(({ id }) => flagged.includes(id)) ?? []) {
      for (const [start, dur, label] of lines?.[0] ?? []) {
        const tone = data?.labels[label]?.[1];
        if (tone !== "late" && tone !== "lost") continue;
        surface.rounded(palette.fill(tone), surface.x(start), 3, Math.max(dur * surface.pixelsPerNs, 3), 3, 1.5);
      }
    }
    const [left, right] = [Math.round(surface.x(store.state.view.from)), Math.round(surface.x(store.state.view.to))];
    if (left <= 0 && right >= surface.width) return;
    surface.box(palette.accent, left, 0, right - left, HEIGHT, 0.12);
    Object.assign(context, { strokeStyle: palette.accent, lineWidth: 1 });
    context.strokeRect(left + 0.5, 0.5, Math.max(right - left - 1, 1), HEIGHT - 1);
  };
  const canvas = useCanvas(store, HEIGHT, paint, store.whole);

  // A drag inside the frame moves it, a drag elsewhere draws a new one, and a click centres it.
  const onPointerDown = (down: PointerEvent) => {
    const [{ view, width }, { whole }] = [store.state, store];
    const timeOf = ({ clientX }: PointerEvent) =>
      whole.from + ((clientX - down.clientX + down.offsetX) / width) * (whole.to - whole.from);
    const anchor = timeOf(down);
    const isMoving = anchor >= view.from && anchor <= view.to && view.to - view.from < 0.9 * (whole.to - whole.from);
    const drag = (event: PointerEvent) => {
      const time = timeOf(event);
      if (isMoving) store.show({ from: view.from + time - anchor, to: view.to + time - anchor });
      else if (Math.abs(event.clientX - down.clientX) > 2)
        store.show({ from: Math.min(anchor, time), to: Math.max(anchor, time) });
    };
    followDrag(down, drag, () => store.state.view === view && store.focus({ from: anchor, to: anchor }));
  };

  return (
    <div class="overview">
      <div class="gutter">
        <span>
          {title} over {formatDuration(duration)}
        </span>
      </div>
      <canvas ref={canvas} onPointerDown={onPointerDown} onDblClick={() => store.show(store.whole)} />
    </div>
  );
}
