const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 3 });

/** `value` to three digits, in the largest of `units` that it fills. Each unit is `step` times the one before. */
function scaled(value: number, step: number, units: readonly string[]): string {
  let size = Math.abs(value);
  let unit = 0;
  for (; size >= step - 0.5 && unit < units.length - 1; unit++) size /= step;
  const decimals = unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
  return `${value < 0 ? "-" : ""}${size.toFixed(decimals)} ${units[unit]}`;
}

/** `16.7 ms` */
export function formatDuration(ns: number): string {
  return scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
}

/** `1.50 MiB` */
export function formatBytes(bytes: number): string {
  return scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

/** `1,234,567` */
export function formatCount(count: number | bigint): string {
  return grouped.format(count);
}

/** `12.5%`, for `part` of `whole`. */
export function formatPercent(part: number, whole: number): string {
  return `${(whole === 0 ? 0 : (100 * part) / whole).toFixed(1)}%`;
}

const BYTES_IN = new Map([
  ["bytes", 1],
  ["kB", 1024],
]);
const NANOSECONDS_IN = new Map([
  ["ns", 1],
  ["us", 1e3],
  ["ms", 1e6],
]);

/** A counter's value. Sizes and times, and their rates, get the unit that suits them. */
export function formatValue(value: number, unit = ""): string {
  const [, base = "", per = ""] = /^(.*?)(\/s)?$/s.exec(unit) ?? [];
  const [bytes, ns] = [BYTES_IN.get(base), NANOSECONDS_IN.get(base)];
  if (bytes) return formatBytes(value * bytes) + per;
  if (ns) return formatDuration(value * ns) + per;
  const rounded = Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3));
  const plain = value !== 0 && Math.abs(value) < 0.01 ? value.toExponential(2) : formatCount(rounded);
  return `${plain}${base === "%" || base === "" ? "" : " "}${unit}`;
}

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
