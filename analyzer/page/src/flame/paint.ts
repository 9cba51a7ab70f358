import { shortened, themeValue } from "../shared";
import type { Palette } from "./colours";
import { type Box, ROW_PIXELS } from "./layout";
import { fileName, type Matcher } from "./source";

const PADDING = 5;
const INK = "#16191f";

export interface Scene {
  rows: readonly Box[][];
  /** The part of the graph that the canvas shows. */
  top: number;
  width: number;
  height: number;
  /** The rows above this one are the way back from a zoom. */
  zoomDepth: number;
  palette: Palette;
  matches?: Matcher;
  pointed?: Box;
}

export function labelOf(box: Box): string {
  return box.isRemainder ? "Smaller calls" : (box.branch.callable?.name ?? "All stacks");
}

export function paint(canvas: HTMLCanvasElement, scene: Scene): void {
  const { rows, top, width, height, zoomDepth, palette, matches, pointed } = scene;
  const context = canvas.getContext("2d");
  if (!context) return;
  const ratio = devicePixelRatio;
  const snap = (pixels: number) => Math.round(pixels * ratio) / ratio;
  [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
  context.scale(ratio, ratio);
  context.font = `11.5px ${themeValue("--font-mono")}`;
  context.textBaseline = "middle";
  const characterWidth = context.measureText("0".repeat(20)).width / 20;
  const [text, muted] = [themeValue("--text"), themeValue("--text-muted")];

  for (const box of rows.slice(Math.floor(top / ROW_PIXELS), Math.ceil((top + height) / ROW_PIXELS)).flat()) {
    const callable = box.isRemainder ? undefined : box.branch.callable;
    const isMatch = callable !== undefined && matches?.(callable);
    const isFaded = !isMatch && (box.isRemainder || matches !== undefined || box.depth < zoomDepth);
    const [x, y] = [snap(box.x), snap(box.depth * ROW_PIXELS - top)];
    const drawnWidth = Math.max(snap(box.x + box.width) - x - 1, 1 / ratio);
    context.beginPath();
    context.roundRect(x, y, drawnWidth, ROW_PIXELS - 1, drawnWidth > 6 ? 2.5 : 0);
    const [pair, whole] = [box.branch.pair, rows[0]?.[0]?.branch.pair];
    const usual = pair && whole ? palette.ofChange(pair, whole) : palette.of(callable);
    context.fillStyle = isFaded ? palette.faded : isMatch && !pair ? palette.match : usual;
    context.fill();
    if (box === pointed) {
      context.beginPath();
      context.roundRect(x + 0.5, y + 0.5, Math.max(drawnWidth - 1, 0), ROW_PIXELS - 2, 2);
      context.strokeStyle = text;
      context.stroke();
    }
    const room = Math.floor((drawnWidth - 2 * PADDING) / characterWidth);
    if (room >= 3) {
      const [label, middle] = [shortened(labelOf(box), room), y + ROW_PIXELS / 2];
      context.fillStyle = isFaded ? muted : INK;
      // The last argument squeezes a name whose characters are wider than most.
      context.fillText(label, x + PADDING, middle, drawnWidth - PADDING);
      // Where the code passes into another binary, that is named too.
      const library =
        callable && callable.library !== box.parent?.branch.callable?.library ? fileName(callable.library) : "";
      if (!label.startsWith(library) && label.length + 2 + library.length <= room) {
        context.globalAlpha = 0.6;
        context.fillText(library, x + PADDING + context.measureText(`${label}  `).width, middle);
        context.globalAlpha = 1;
      }
    }
  }
}
