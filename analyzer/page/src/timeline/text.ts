// Times and values in words.
import { formatCount } from "../shared";

/** A moment after the trace's start, with the digits that `precision` needs: `1.250 300 s`. */
export function formatMoment(time: number, precision = 1000, unit: "s" | "ms" = "s"): string {
  const places = unit === "s" ? 9 : 6;
  const decimals = Math.min(Math.max(places - Math.floor(Math.log10(precision)), 0), places);
  const steps = Math.round(Math.abs(time) / 10 ** (places - decimals));
  const digits = String(steps).padStart(decimals + 1, "0");
  const whole = digits.slice(0, digits.length - decimals);
  const fraction = digits.slice(whole.length).replace(/\d{3}(?=\d)/g, "$&\u202f");
  return `${time < 0 && steps > 0 ? "-" : ""}${whole}${fraction && "."}${fraction} ${unit}`;
}

export function plural(count: number, one: string, many = `${one}s`): string {
  return `${formatCount(count)} ${count === 1 ? one : many}`;
}

/** A process is often named by its whole path, whose end says the most. */
export function shortName(name: string): string {
  return (/^\.{0,2}\/\S*\/([^/\s]+.*)$/s.exec(name)?.[1] ?? name) || "Unnamed";
}
