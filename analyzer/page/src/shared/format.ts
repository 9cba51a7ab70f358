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
