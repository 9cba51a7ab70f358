// The tabs that are one table each.

import { type Column, formatCount, formatDuration, formatMoment, formatPercent, Table } from "../../shared";
import { useGet } from "../../shared/api";
import { Latency } from "../../views";
import { showExactly } from "../locate";
import { type Store, useStore } from "../store";
import { shortName } from "../text";
import type {
  LateFrames as Answer,
  Distribution,
  Distributions,
  LateFrame,
  Listing,
  LogLine,
  SliceTotal,
  SlowCase,
  ThreadRow,
} from "../types";
import { Awaited } from "./Awaited";
import type { Scope } from "./scope";

interface Scoped {
  store: Store;
  scope: Scope;
}

function duration<Row>(title: string, value: (row: Row) => number): Column<Row> {
  return {
    title,
    value,
    numeric: true,
    render: (row) => (value(row) === 0 ? <span class="muted">–</span> : formatDuration(value(row))),
  };
}

function moment<Row>(title: string, value: (row: Row) => number): Column<Row> {
  return { title, value, numeric: true, render: (row) => formatMoment(value(row)) };
}

function named(name: string, note: string | number | null) {
  return (
    <>
      {name || "Unnamed"} <span class="muted">{note}</span>
    </>
  );
}

function Cut({ shown, total, which }: { shown: number; total: number; which: string }) {
  if (shown === total) return null;
  return (
    <div class="table-note">
      These are the {formatCount(shown)} {which} of {formatCount(total)}.
    </div>
  );
}

export function ThreadTimes({ store, scope: { query } }: Scoped) {
  const share = ({ running_ns }: ThreadRow) => (
    <>
      {formatPercent(running_ns, query.to - query.from)}
      <meter value={running_ns} max={query.to - query.from} />
    </>
  );
  const columns: Column<ThreadRow>[] = [
    { title: "Thread", value: (row) => row.thread, render: (row) => named(row.thread, row.tid) },
    { title: "Process", value: (row) => row.process, render: (row) => named(shortName(row.process), row.pid) },
    { title: "Of one CPU", value: (row) => row.running_ns, render: share, numeric: true },
    duration("Running", (row) => row.running_ns),
    duration("Waiting for a CPU", (row) => row.runnable_ns),
    duration("Uninterruptible", (row) => row.blocked_ns),
    duration("Sleeping", (row) => row.sleeping_ns),
  ];
  const reveal = ({ pid, tid }: ThreadRow) => {
    const row = store.rows.find((row) => row.key.startsWith("thread") && row.tid === tid && row.group.pid === pid);
    if (row) store.revealRow(row);
  };
  return (
    <Awaited loaded={useGet<Listing<ThreadRow>>(`${store.path}/threads`, query)}>
      {({ rows, total }) => (
        <>
          <Table
            rows={rows}
            columns={columns}
            sort={{ column: 3, descending: true }}
            onRowClick={reveal}
            empty="No thread was seen to run here."
          />
          <Cut shown={rows.length} total={total} which="busiest" />
        </>
      )}
    </Awaited>
  );
}

const SLICE_COLUMNS: Column<SliceTotal>[] = [
  { title: "Name", value: (row) => row.name, render: (row) => named(row.name, row.meaning) },
  duration("Self", (row) => row.self_ns),
  duration("Total", (row) => row.total_ns),
  { title: "Count", value: (row) => row.count, render: (row) => formatCount(row.count), numeric: true },
  duration("Mean", (row) => row.total_ns / row.count),
  duration("Longest", (row) => row.max_ns),
];

export function SliceTotals({ store, scope }: Scoped) {
  return (
    <Awaited loaded={useGet<Listing<SliceTotal>>(`${store.path}/slices`, scope.query)}>
      {({ rows, total }) => (
        <>
          <Table
            rows={rows}
            columns={SLICE_COLUMNS}
            sort={{ column: 1, descending: true }}
            empty="There are no slices here."
          />
          <Cut shown={rows.length} total={total} which="largest" />
        </>
      )}
    </Awaited>
  );
}

const FRAME_COLUMNS: Column<LateFrame>[] = [
  { title: "Frame", value: (row) => row.number, render: (row) => `Frame ${row.number}` },
  moment("Start", (row) => row.item.start),
  duration("Duration", (row) => row.item.dur),
  { title: "Thread", value: (row) => row.thread },
  { title: "Cause", value: (row) => row.cause },
  { title: "Mostly in", value: (row) => row.slice },
];

export function LateFrames({ store }: { store: Store }) {
  const { only, item } = useStore(store, "only", "item");
  const open = ({ item }: LateFrame) => {
    store.focus({ from: item.start, to: item.start + item.dur });
    store.select(item);
  };
  return (
    <Awaited loaded={useGet<Answer>(`${store.path}/frames`, { only: only.join() })}>
      {({ frames, total }) => (
        <>
          <Table
            rows={frames}
            columns={FRAME_COLUMNS}
            sort={{ column: 2, descending: true }}
            onRowClick={open}
            isSelected={(row) => row.item.lane === item?.lane && row.item.row === item.row}
            empty="The chosen processes have no late frames."
          />
          <Cut shown={frames.length} total={total} which="longest" />
        </>
      )}
    </Awaited>
  );
}

export function Latencies({ store, scope }: Scoped) {
  const open = ({ start, dur, thread }: SlowCase, { name }: Distribution) =>
    showExactly(store, { from: start, to: start + dur, tid: thread?.id, name });
  return (
    <Awaited loaded={useGet<Distributions[]>(`${store.path}/latency`, scope.query)}>
      {(sections) => <Latency sections={sections} onCase={open} />}
    </Awaited>
  );
}

const LOG_COLUMNS: Column<LogLine>[] = [
  moment("Time", (row) => row.time),
  {
    title: "Level",
    value: (row) => row.level,
    render: (row) => (
      <span class="level" data-level={row.level}>
        {row.level}
      </span>
    ),
  },
  { title: "Process", value: (row) => row.pid || null, numeric: true },
  { title: "Tag", value: (row) => row.tag },
  { title: "Text", value: (row) => row.text, render: (row) => <code>{row.text}</code> },
];

export function Log({ store, scope }: Scoped) {
  const centre = ({ time }: LogLine) => store.focus({ from: time, to: time });
  return (
    <Awaited loaded={useGet<Listing<LogLine>>(`${store.path}/log`, scope.query)}>
      {({ rows, total }) => (
        <div class="log">
          <Table rows={rows} columns={LOG_COLUMNS} onRowClick={centre} empty="Nothing was logged here." />
          <Cut shown={rows.length} total={total} which="first" />
        </div>
      )}
    </Awaited>
  );
}
