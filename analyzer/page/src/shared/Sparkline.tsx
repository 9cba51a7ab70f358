const [WIDTH, HEIGHT] = [200, 36];

/** Each point is a place from 0 to 1, and a value. The scale takes in zero, so that a ripple does not pass for a swing. */
export function Sparkline({ points }: { points: readonly (readonly [number, number])[] }) {
  const values = points.map(([, value]) => value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const x = (place: number) => (WIDTH * place).toFixed(1);
  const y = (value: number) => (HEIGHT - 1 - ((HEIGHT - 3) * (value - low)) / (high - low || 1)).toFixed(1);
  const line = `M${points.map(([place, value]) => `${x(place)} ${y(value)}`).join("L")}H${WIDTH}`;
  return (
    <svg class="sparkline" viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" aria-hidden="true">
      <path d={`${line}V${HEIGHT}H${x(points[0]?.[0] ?? 0)}Z`} />
      <path d={line} />
    </svg>
  );
}
