// A canvas with time along it.
import type { RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { shortened, useTheme } from "../../shared";
import type { Stretch } from "../shapes";
import type { Store } from "../store";
import { type Palette, paletteOf } from "./palette";

const MOST_WIDTHS_KEPT = 20_000;
/** By font, then by text. */
const widths = new Map<string, Map<string, number>>();

export class Surface {
  readonly pixelsPerNs: number;

  constructor(
    readonly context: CanvasRenderingContext2D,
    readonly palette: Palette,
    readonly view: Stretch,
    readonly width: number,
    readonly height: number,
  ) {
    this.pixelsPerNs = width / (view.to - view.from);
  }

  /** Kept near the canvas, which draws far-off shapes badly. */
  x(time: number): number {
    return Math.min(Math.max((time - this.view.from) * this.pixelsPerNs, -20), this.width + 20);
  }

  box(colour: string, x: number, y: number, width: number, height: number, alpha = 1): void {
    this.context.globalAlpha = alpha;
    this.context.fillStyle = colour;
    this.context.fillRect(x, y, width, height);
    this.context.globalAlpha = 1;
  }

  rounded(colour: string, x: number, y: number, width: number, height: number, radius = 2): void {
    this.context.fillStyle = colour;
    this.context.beginPath();
    this.context.roundRect(x, y, width, height, radius);
    this.context.fill();
  }

  measure(text: string, font = this.palette.font): number {
    let known = widths.get(font);
    if (!known || known.size > MOST_WIDTHS_KEPT) {
      known = new Map();
      widths.set(font, known);
    }
    let width = known.get(text);
    if (width === undefined) {
      this.context.font = font;
      width = this.context.measureText(text).width;
      known.set(text, width);
    }
    return width;
  }

  /** As much of a text as fits in `room`, from `x` and centred on `y`. */
  write(text: string, colour: string, x: number, y: number, room = Infinity, font = this.palette.font): void {
    let shown = text;
    for (let length = text.length; this.measure(shown, font) > room; shown = shortened(text, length + 1)) {
      length = Math.min(length - 1, Math.floor((length * room) / this.measure(shown, font)));
      if (length < 3) return;
    }
    this.context.font = font;
    this.context.fillStyle = colour;
    this.context.fillText(shown, x, y + 0.5);
  }

  /** The round times that are on the canvas, and the time between them. */
  ticks(): { times: number[]; interval: number } {
    const least = Math.max(125 / this.pixelsPerNs, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const interval = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const first = Math.max(Math.floor(this.view.from / interval), 0);
    const count = Math.floor(this.view.to / interval) - first + 1;
    return { times: Array.from({ length: count }, (_, index) => (first + index) * interval), interval };
  }
}

/** Paints a canvas in the next frame after the store has changed or the component has been drawn. */
export function useCanvas(
  store: Store,
  height: number,
  paint: (surface: Surface) => void,
  fixedView?: Stretch,
): RefObject<HTMLCanvasElement | null> {
  const [canvas, theme] = [useRef<HTMLCanvasElement>(null), useTheme()];
  useLayoutEffect(() => {
    let frame = 0;
    const draw = () => {
      frame = 0;
      const [element, { view, width }] = [canvas.current, store.state];
      const context = element?.getContext("2d");
      if (!element || !context || width === 0) return;
      const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
      if (element.width !== across || element.height !== down) {
        Object.assign(element, { width: across, height: down });
        Object.assign(element.style, { width: `${width}px`, height: `${height}px` });
      }
      context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
      context.clearRect(0, 0, width, height);
      context.textBaseline = "middle";
      paint(new Surface(context, paletteOf(theme), fixedView ?? view, width, height));
    };
    const schedule = () => {
      frame ||= requestAnimationFrame(draw);
    };
    schedule();
    const unsubscribe = store.subscribe(schedule);
    return () => {
      cancelAnimationFrame(frame);
      unsubscribe();
    };
  });
  return canvas;
}
