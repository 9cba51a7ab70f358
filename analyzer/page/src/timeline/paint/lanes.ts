// Draws what is in a lane.
import { formatDuration, formatValue } from "../../shared";
import type { Held } from "../loader";
import { countWhile, type Strip } from "../rows";
import type { Mark } from "../shapes";
import type { Kind } from "../types";
import type { Surface } from "./surface";

/** A narrower span has no text, and one narrower than the second has square corners and no gap after it. */
const LEAST_TEXT_WIDTH = 28;
const LEAST_ROUNDED_WIDTH = 4;
const SEARCHED: readonly Kind[] = ["frames", "slices", "async", "plugin_slices", "irq", "log", "samples"];
/** These are drawn at full strength, however little of their pixel they fill. */
const URGENT: readonly (string | number)[] = ["late", "lost", "error", "warning"];

export function marksAt(held: Held | undefined, depth: number): Mark[] {
  return held?.lines?.[depth - (held.first_depth ?? 0)] ?? [];
}

export function marksBetween(marks: Mark[], from: number, to: number): Mark[] {
  return marks.slice(
    countWhile(marks, ([start, dur]) => start + dur < from),
    countWhile(marks, ([start]) => start <= to),
  );
}

/** One line of spans. Those that do not match `search` fade. */
export function paintLine(
  surface: Surface,
  strip: Strip,
  held: Held,
  depth: number,
  top: number,
  search: string,
): void {
  const { context, palette, view } = surface;
  const { kind } = strip.lane;
  const height = strip.lineHeight - 1;
  const isSearched = search !== "" && SEARCHED.includes(kind);
  for (const [start, dur, label, , count, busyPercent] of marksBetween(marksAt(held, depth), view.from, view.to)) {
    const [text, tone] = held.labels[label] ?? ["", 0];
    const left = surface.x(start);
    const width = surface.x(start + dur) - left;
    const strength = isSearched && tone !== "found" && !text.toLowerCase().includes(search) ? 0.18 : 1;
    if (tone === "sleeping") {
      surface.box(palette.fill(tone), left, top + Math.floor(height / 2), width, 1);
    } else if (kind === "samples") {
      const colour = isSearched && strength === 1 ? palette.accent : palette.fill("activity");
      surface.box(colour, Math.floor(left), top + 1, Math.max(width, 1), height - 2, strength * 0.85);
    } else if (kind === "log" || (dur === 0 && count === 1 && kind !== "state")) {
      context.globalAlpha = strength;
      surface.rounded(palette.fill(tone), left - 1.5, top + 2, width + 3, height - 4, 1.5);
    } else if (count > 1 || width < LEAST_ROUNDED_WIDTH) {
      const isUrgent = URGENT.includes(tone);
      const filled = isUrgent || kind === "frames" ? 1 : Math.min((busyPercent / 100) * (dur / held.step), 1);
      const [x, least] = [Math.floor(left), isUrgent ? 3 : 1];
      const across = Math.max(Math.round(left + width) - x, least);
      surface.box(palette.fill(tone), x, top, across, height, strength * (0.65 + 0.35 * filled));
    } else {
      context.globalAlpha = strength;
      surface.rounded(palette.fill(tone), left, top, width - 0.75, height);
      const room = Math.min(left + width, surface.width) - Math.max(left, 0);
      if (room >= LEAST_TEXT_WIDTH && kind !== "activity") {
        const shown = kind === "frames" ? captionOfFrame(surface, text, dur, room - 8) : text;
        const font = kind === "state" ? palette.smallFont : palette.font;
        surface.write(shown, palette.ink(tone), Math.max(left, 0) + 4, top + height / 2, room - 8, font);
      }
    }
    context.globalAlpha = 1;
  }
}

function captionOfFrame(surface: Surface, text: string, dur: number, room: number): string {
  const captions = [`${text} · ${formatDuration(dur)}`, formatDuration(dur)];
  return captions.find((caption) => surface.measure(caption) <= room) ?? "";
}

/** The height of a value in a counter's strip, whose scale takes in 0 and all its values in the trace. */
export function scaleOf(held: Held, strip: Strip, top: number): (value: number) => number {
  const [least, greatest] = [Math.min(held.bounds?.[0] ?? 0, 0), Math.max(held.bounds?.[1] ?? 0, 0)];
  return (value) => top + strip.lineHeight - 0.5 - ((value - least) / (greatest - least || 1)) * (strip.lineHeight - 2);
}

/** A counter, up to the time `end`. */
export function paintCounter(surface: Surface, strip: Strip, held: Held, top: number, end: number): void {
  const { context, palette } = surface;
  const [swings, y] = [held.swings ?? [], scaleOf(held, strip, top)];
  const [first, last] = [swings[0], swings.at(-1)];
  if (first && last) {
    const [line, right] = [new Path2D(), surface.x(Math.max(Math.min(end, held.to), last[0]))];
    let before = first[3];
    for (const [time, least, greatest, value] of swings) {
      for (const height of [before, least, greatest, value]) line.lineTo(surface.x(time), y(height));
      before = value;
    }
    line.lineTo(Math.max(right, surface.x(last[0]) + 2), y(before));
    const area = new Path2D(line);
    area.lineTo(right, y(0));
    area.lineTo(surface.x(first[0]), y(0));
    const colour = palette.fill(strip.lane.kind);
    Object.assign(context, {
      fillStyle: colour,
      strokeStyle: colour,
      lineWidth: 1,
      lineJoin: "bevel",
      globalAlpha: 0.16,
    });
    context.fill(area);
    context.globalAlpha = 1;
    context.stroke(line);
  }
  const greatest = `max ${formatValue(held.bounds?.[1] ?? 0, strip.lane.unit)}`;
  context.globalAlpha = 0.85;
  surface.rounded(palette.background, 3, top + 3, surface.measure(greatest, palette.smallFont) + 8, 13, 3);
  context.globalAlpha = 1;
  surface.write(greatest, palette.muted, 7, top + 9.5, Infinity, palette.smallFont);
}

/** Hatches a stretch whose data was lost. */
export function paintLoss(surface: Surface, [start, dur]: Mark, top: number, height: number): void {
  const left = surface.x(start);
  const width = Math.max(surface.x(start + dur) - left, 1);
  surface.box(surface.palette.danger, left, top, width, height, width < LEAST_ROUNDED_WIDTH ? 0.3 : 0.07);
  hatch(surface, surface.palette.danger, left, top, width, height);
}

/** Hatches the time before a lane's source began to watch, and after it had ceased. */
export function paintUnwatched(surface: Surface, known: [number, number], end: number, top: number, height: number) {
  const onScreen = (time: number) => Math.min(Math.max(surface.x(time), 0), surface.width);
  const between = (from: number, to: number) =>
    hatch(surface, surface.palette.muted, onScreen(from), top, onScreen(to) - onScreen(from), height);
  between(0, known[0]);
  between(known[1], end);
}

function hatch(surface: Surface, colour: string, left: number, top: number, width: number, height: number): void {
  if (width < LEAST_ROUNDED_WIDTH) return;
  const { context } = surface;
  context.save();
  context.beginPath();
  context.rect(left, top, width, height);
  context.clip();
  context.beginPath();
  const [upper, lower] = [Math.max(top, 0), Math.min(top + height, surface.height)];
  for (let sum = Math.floor((left + upper) / 8) * 8; sum < left + width + lower; sum += 8) {
    context.moveTo(sum - upper, upper);
    context.lineTo(sum - lower, lower);
  }
  Object.assign(context, { strokeStyle: colour, lineWidth: 1, globalAlpha: 0.3 });
  context.stroke();
  context.restore();
}
