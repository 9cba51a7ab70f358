// The counter tracks of a running capture, each with its value and its recent course.

import { useState } from "preact/hooks";
import { Button, formatCount, formatValue, Sparkline, TextInput } from "../../shared";
import { usePolled } from "../hooks";
import { Failure } from "../parts";
import type { Counter, Shown } from "../types";

const FIRST_SHOWN = 12;
const SHORTEST_SPAN_S = 5;

export function Counters({ id }: { id: string }) {
  const [filter, setFilter] = useState("");
  const [limit, setLimit] = useState(FIRST_SHOWN);
  const polled = usePolled<Shown>(`captures/${id}/counters`, {
    filters: { filter, limit },
    everyMs: 1000,
  });
  if (polled.error) return <Failure error={polled.error} onRetry={polled.refresh} />;
  const { counters = [], total = 0 } = polled.data ?? {};
  if (total === 0 && filter === "") return null;
  const spanS = Math.max(SHORTEST_SPAN_S, ...counters.map(({ points }) => -(points[0]?.[0] ?? 0)));
  const tile = ({ track: { source, name, unit, owner }, points }: Counter) => (
    <figure key={JSON.stringify([source, name, unit, owner])} aria-label={name}>
      <figcaption class="ct-clip" title={name}>
        {name}
      </figcaption>
      <div class="ct-row">
        <strong>{formatValue(points.at(-1)?.[1] ?? 0, unit)}</strong>
        <span class="muted ct-clip">{owner || source}</span>
      </div>
      <Sparkline points={points.map(([seconds, value]) => [1 + seconds / spanS, value])} />
    </figure>
  );
  return (
    <section aria-label="Counters">
      <div class="ct-row ct-section-head">
        <h3 class="ct-grow">Counters</h3>
        <span class="muted">{total > counters.length ? `${counters.length} of ${formatCount(total)}` : ""}</span>
        {total > counters.length && <Button onClick={() => setLimit(limit * 2)}>Show more</Button>}
        <TextInput label="Filter counters" value={filter} onValue={setFilter} />
      </div>
      <div class="ct-counters">{counters.map(tile)}</div>
      {total === 0 && <div class="ct-empty">No counter matches.</div>}
    </section>
  );
}
