import { type Column, formatBytes, formatCount, formatDuration, Notice, Table } from "../../shared";
import { Badge, counted, sentence } from "../parts";
import type { About, PluginTally, Tally } from "../types";

const COLUMNS: Column<PluginTally>[] = [
  { title: "Plugin", value: (row) => row.name },
  { title: "Records", value: (row) => row.records, render: (row) => formatCount(row.records), numeric: true },
  { title: "Size", value: (row) => row.bytes, render: (row) => formatBytes(row.bytes), numeric: true },
  {
    title: "CPU time",
    value: (row) => row.cpu_ns,
    render: (row) => formatDuration(row.cpu_ns),
    numeric: true,
    isMinor: true,
  },
  {
    title: "Lost",
    value: (row) => row.losses.reduce((sum, loss) => sum + loss.count, 0),
    render: ({ losses }) =>
      losses.length === 0 ? (
        <span class="muted">Nothing</span>
      ) : (
        losses.map(({ count, unit, cause }) => (
          <div key={unit + cause} class="ct-loss">
            {formatCount(count)} {unit}: {cause}
          </div>
        ))
      ),
  },
];

export function bytesOf(tally: Tally): number {
  return tally.plugins.reduce((sum, plugin) => sum + plugin.bytes, 0);
}

/** `1:05`, or `2:01:05` */
export function formatClock(ms: number): string {
  const [hours, minutes, seconds] = [ms / 3_600_000, (ms / 60_000) % 60, (ms / 1000) % 60].map(Math.floor);
  const padded = (part?: number) => String(part).padStart(2, "0");
  return hours ? `${hours}:${padded(minutes)}:${padded(seconds)}` : `${minutes}:${padded(seconds)}`;
}

export function TallyBadge({ tally }: { tally: Tally }) {
  const { plugins, warnings } = tally;
  if (plugins.some((plugin) => plugin.failure)) return <Badge tone="danger">a plugin failed</Badge>;
  if (plugins.some((plugin) => plugin.losses.length > 0)) return <Badge tone="warning">lost data</Badge>;
  return warnings.length > 0 ? <Badge tone="warning">{counted(warnings.length, "warning")}</Badge> : null;
}

/** What is missing from a capture of ours. */
export function Lacks({ about: { skipped, is_empty } }: { about: About }) {
  return (
    <>
      {skipped.length > 0 && (
        <Badge tone="danger">{`skipped ${skipped.length > 1 ? counted(skipped.length, "plugin") : skipped[0]}`}</Badge>
      )}
      {is_empty && <Badge tone="danger">empty</Badge>}
    </>
  );
}

/** What each plugin has written and lost, and all that went wrong. */
export function TallyTable({ tally: { plugins, warnings } }: { tally: Tally }) {
  const said = new Set([
    ...warnings.map(sentence),
    ...plugins.flatMap((it) => it.warnings.map((text) => `${it.name}: ${text}`)),
  ]);
  return (
    <div class="ct-tally">
      {plugins.length > 0 && <Table columns={COLUMNS} rows={plugins} />}
      {plugins
        .filter((plugin) => plugin.failure)
        .map(({ name, failure }) => (
          <Notice key={name} kind="error">
            {name} failed: {failure}
          </Notice>
        ))}
      {said.size > 0 && <Notice kind="warning">{[...said].join("\n")}</Notice>}
    </div>
  );
}
