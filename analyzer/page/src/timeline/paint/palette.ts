// The colours of the canvases.
import { type Theme, themeValue } from "../../shared";

/** Red is left out: it means late or lost. */
const HUES = [250, 195, 150, 90, 295, 230, 175, 315, 272, 128, 212];

/** By tone: the hue, then the lightness and the chroma in the light theme and in the dark one. */
const TONES = {
  running: [155, 0.74, 0.13, 0.56, 0.11],
  runnable: [245, 0.8, 0.1, 0.54, 0.11],
  sleeping: [260, 0.88, 0.01, 0.35, 0.015],
  blocked: [55, 0.77, 0.15, 0.58, 0.13],
  activity: [255, 0.68, 0.07, 0.58, 0.07],
  on_time: [155, 0.8, 0.11, 0.53, 0.1],
  late: [22, 0.6, 0.21, 0.58, 0.19],
  lost: [22, 0.82, 0.09, 0.46, 0.12],
  info: [260, 0.74, 0.03, 0.55, 0.03],
  warning: [75, 0.76, 0.16, 0.74, 0.14],
  error: [22, 0.6, 0.21, 0.65, 0.19],
  counter: [255, 0.6, 0.15, 0.72, 0.12],
  heap: [305, 0.6, 0.16, 0.72, 0.13],
} as const;

export class Palette {
  readonly background = themeValue("--bg");
  readonly raised = themeValue("--bg-raised");
  readonly border = themeValue("--border");
  readonly faint = themeValue("--border-faint");
  readonly text = themeValue("--text");
  readonly muted = themeValue("--text-muted");
  readonly accent = themeValue("--accent");
  readonly onAccent = themeValue("--on-accent");
  readonly danger = themeValue("--danger");
  readonly font = `11px ${themeValue("--font")}`;
  readonly smallFont = `10px ${themeValue("--font")}`;
  private readonly any: string[];
  private readonly named = new Map<string, string>();

  constructor(theme: Theme) {
    const isDark = theme === "dark";
    this.any = HUES.map((hue) => (isDark ? `oklch(0.49 0.085 ${hue})` : `oklch(0.85 0.07 ${hue})`));
    for (const [tone, [hue, ...both]] of Object.entries(TONES)) {
      const [lightness, chroma] = both.slice(isDark ? 2 : 0);
      this.named.set(tone, `oklch(${lightness} ${chroma} ${hue})`);
    }
  }

  fill(tone: number | string): string {
    return (typeof tone === "number" ? this.any[tone % this.any.length] : this.named.get(tone)) ?? this.muted;
  }

  /** The colour of text on a fill. */
  ink(tone: number | string): string {
    return tone === "late" ? "#ffffff" : this.text;
  }
}

const palettes = new Map<Theme, Palette>();

/** Only for the theme that is in force. */
export function paletteOf(theme: Theme): Palette {
  const palette = palettes.get(theme) ?? new Palette(theme);
  palettes.set(theme, palette);
  return palette;
}
