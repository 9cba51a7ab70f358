// How long things took. A row opens to its slowest cases.
import { type Column, Cut, formatCount, formatDuration, formatMoment, formatValue, Table } from "../shared";
import { useAddress } from "../shared/address";
import type { Distribution, Distributions, SlowCase } from "../timeline/types";

/** Times share one axis, on which each bar is twice the one before: from 1 µs to 2 s. */
const [FIRST_POWER, POWERS] = [10, 22];
const FIGURES = ["Total", "p50", "p99", "Longest"];

type OnCase = (slow: SlowCase, row: Distribution) => void;

/** Heights are logarithmic, so that one slow call shows beside a million fast ones. */
function Bars({ row: { buckets, unit }, isTimed }: { row: Distribution; isTimed: boolean }) {
  const bars = new Map<number, [number | null, number]>();
  for (const [index, [bound, count]] of buckets.entries()) {
    const at = isTimed ? Math.min(Math.max(Math.log2(bound ?? 0) - FIRST_POWER, 0), POWERS - 1) : index;
    bars.set(at, [bound, count + (bars.get(at)?.[1] ?? 0)]);
  }
  const most = Math.log1p(Math.max(...[...bars.values()].map(([, count]) => count)));
  return (
    <svg class="bars" viewBox={`0 0 ${Math.max(POWERS, isTimed ? 0 : bars.size)} 1`} preserveAspectRatio="none">
      <title>Histogram</title>
      {[...bars].map(([at, [bound, count]]) => {
        const height = 0.1 + (0.9 * Math.log1p(count)) / most;
        return (
          <rect key={at} x={at} y={1 - height} width={0.85} height={height}>
            <title>{`${formatCount(count)} ${bound === null ? "above" : `up to ${formatValue(bound, unit)}`}`}</title>
          </rect>
        );
      })}
    </svg>
  );
}

function columnsOf({ title, rows }: Distributions): Column<Distribution>[] {
  const isTimed = rows.some((row) => row.figures[0] !== null);
  const about = (isExact?: boolean) => (isExact ? "" : "~");
  const figure = (title: string, at: number): Column<Distribution> => ({
    title: isTimed || at < 3 ? title : "Most",
    numeric: true,
    isMinor: at < 2,
    value: (row) => row.figures[at] ?? null,
    render: ({ figures: { [at]: value = null }, are_exact, unit }) =>
      value === null ? "no bound" : about(are_exact[at < 3 ? 1 : 2]) + formatValue(value, unit),
  });
  return [
    { title, value: (row) => row.name, render: (row) => <Cut name={row.name + (row.is_idle ? " (idle)" : "")} /> },
    {
      title: "Count",
      numeric: true,
      value: (row) => row.count,
      render: (row) => about(row.are_exact[0]) + formatCount(row.count),
    },
    ...FIGURES.map(figure).slice(isTimed ? 0 : 1),
    {
      title: isTimed ? "1 µs · · · · 1 ms · · · · 1 s" : "Buckets",
      isMinor: true,
      value: (row) => row.figures[2],
      render: (row) => <Bars row={row} isTimed={isTimed} />,
    },
  ];
}

function Case({ slow, onOpen }: { slow: SlowCase; onOpen?: () => void }) {
  const { start, dur, thread, arguments: given, stacks, cause } = slow;
  const heading = `${formatDuration(dur)} at ${formatMoment(start)}`;
  const [own, sampled] = stacks.map((stack) => stack.join(" < "));
  const facts = Object.entries({ With: given, Stack: own, "Mostly in": sampled, Cause: cause });
  return (
    <li>
      {onOpen ? (
        <button type="button" class="link" onClick={onOpen}>
          {heading}
        </button>
      ) : (
        <strong>{heading}</strong>
      )}
      {thread && ` on ${thread.name} (${thread.id})`}
      {facts
        .filter(([, text]) => text)
        .map(([name, text]) => (
          <div key={name}>
            <span class="muted">{name}</span> <code>{text}</code>
          </div>
        ))}
    </li>
  );
}

export function Latency({ sections, onCase }: { sections: readonly Distributions[]; onCase?: OnCase }) {
  const keyOf = (section?: Distributions, row = section?.rows[0]) => `${section?.title}: ${row?.name}`;
  const [chosen, choose] = useAddress("timed");
  const open = chosen || keyOf(sections[0]);
  const table = (section: Distributions) => {
    const isOpen = (row: Distribution) => keyOf(section, row) === open;
    const cases = (row: Distribution) =>
      isOpen(row) && (
        <ol class="cases" aria-label={`The slowest of ${row.name}`}>
          {row.slowest.map((slow, index) => (
            <Case key={index} slow={slow} onOpen={onCase && (() => onCase(slow, row))} />
          ))}
          {row.slowest.length === 0 && <li class="muted">These were only counted.</li>}
        </ol>
      );
    return (
      <section key={section.title} aria-label={section.title}>
        <Table
          columns={columnsOf(section)}
          rows={section.rows}
          onRowClick={(row) => choose(isOpen(row) ? "none" : keyOf(section, row))}
          isSelected={isOpen}
          below={cases}
        />
        {section.total > section.rows.length && (
          <div class="table-note">{formatCount(section.total - section.rows.length)} more took less time.</div>
        )}
      </section>
    );
  };
  return (
    <div class="latency">
      {sections.map(table)}
      {sections.length === 0 && <div class="table-note">Nothing was timed here.</div>}
    </div>
  );
}
