// The times on the screen, and the length of the selection.
import { Button, formatDuration, formatMoment, Icon } from "../shared";
import { type Surface, useCanvas } from "./paint/surface";
import { pointerHandlers } from "./pointer";
import { type Store, useStore } from "./store";

const HEIGHT = 24;

function paint(surface: Surface, store: Store): void {
  const { palette } = surface;
  const stretch = store.selected();
  // The left edge and the width of the selection's label, which the times keep clear of.
  let [taken, width] = [-Infinity, 0];
  if (stretch && stretch.to > stretch.from && stretch.to > surface.view.from && stretch.from < surface.view.to) {
    const [left, right] = [Math.max(surface.x(stretch.from), 0), Math.min(surface.x(stretch.to), surface.width)];
    const text = formatDuration(stretch.to - stretch.from);
    width = surface.measure(text) + 12;
    taken = Math.min(Math.max((left + right - width) / 2, 0), surface.width - width);
    surface.box(palette.accent, Math.round(left), HEIGHT - 2, Math.max(Math.round(right) - Math.round(left), 1), 2);
    surface.rounded(palette.accent, taken, 3, width, 16, 4);
    surface.write(text, palette.onAccent, taken + 6, 11);
  }
  const { times, interval } = surface.ticks();
  for (const time of times.filter((time) => time >= surface.view.from)) {
    const [x, text] = [Math.round(surface.x(time)), formatMoment(time, interval, surface.view.to < 1e9 ? "ms" : "s")];
    const right = x + surface.measure(text) + 8;
    if (right > taken && x < taken + width + 2) continue;
    surface.box(palette.border, x, 6, 1, HEIGHT - 6);
    if (right <= surface.width) surface.write(text, palette.muted, x + 5, 11);
  }
}

export function Ruler({ store }: { store: Store }) {
  const { view } = useStore(store, "view");
  const canvas = useCanvas(store, HEIGHT, (surface) => paint(surface, store));
  const all = (label: string, isShut: boolean, path: string) => (
    <Button kind="quiet" aria-label={label} title={label} onClick={() => store.setAllGroups(isShut)}>
      <Icon path={path} size={14} />
    </Button>
  );
  return (
    <div class="ruler" data-from={view.from} data-to={view.to}>
      <div class="gutter">
        <span>{formatDuration(Math.min(view.to, store.outline.duration) - Math.max(view.from, 0))} shown</span>
        {all("Collapse all", true, "M5 3l3 3 3-3M5 13l3-3 3 3")}
        {all("Expand all", false, "M5 6l3-3 3 3M5 10l3 3 3-3")}
      </div>
      <canvas ref={canvas} {...pointerHandlers(store)} />
    </div>
  );
}
