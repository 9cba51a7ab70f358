// The SQL box. A click on a row that has a `ts` goes there.

import { useMemo, useState } from "preact/hooks";
import { Button, type Column, Notice, Table } from "../../shared";
import { type Loaded, messageOf, post } from "../../shared/api";
import type { Store } from "../store";
import { plural } from "../text";
import type { Rows } from "../types";

/** An integer that is too large for a number comes as text. */
type Cell = Rows["rows"][number][number];

const EXAMPLES: readonly [string, string][] = [
  ["The longest slices", "SELECT ts, dur, name, thread, process\nFROM slices\nORDER BY dur DESC\nLIMIT 50"],
  [
    "CPU time by thread",
    "SELECT thread, tid, process, sum(dur) / 1e6 AS ms\nFROM running\nGROUP BY itid\nORDER BY ms DESC",
  ],
  ["The slowest wake-ups", "SELECT ts, delay AS dur, thread, waker\nFROM wakeups\nORDER BY delay DESC\nLIMIT 50"],
  ["Counters", "SELECT name, process, unit, min(value), max(value)\nFROM counters\nGROUP BY track_id"],
  ["Tables and views", "SELECT name, type\nFROM sqlite_schema\nORDER BY type DESC, name"],
];

function plain(cell: Cell | undefined) {
  return cell && typeof cell === "object" ? BigInt(cell.integer) : (cell ?? null);
}

export function Sql({ store, isShown }: { store: Store; isShown: boolean }) {
  const [sql, setSql] = useState(EXAMPLES[0]?.[1] ?? "");
  const [result, setResult] = useState<Loaded<Rows>>({});
  const [running, setRunning] = useState<AbortController>();

  const run = async (text: string) => {
    running?.abort();
    const controller = new AbortController();
    setRunning(controller);
    const outcome = await post<Rows>(`${store.path}/sql`, { sql: text }, controller.signal).then(
      (data) => ({ data }),
      (error: unknown) => ({ error: messageOf(error) }),
    );
    setRunning((latest) => (latest === controller ? undefined : latest));
    if (!controller.signal.aborted) setResult(outcome);
  };
  const choose = (select: HTMLSelectElement) => {
    setSql(select.value);
    void run(select.value);
    select.selectedIndex = 0;
  };

  const { data, error } = result;
  if (!isShown) return null;
  return (
    <div class="sql">
      <div class="sql-editor">
        <textarea
          class="input"
          aria-label="SQL"
          spellcheck={false}
          value={sql}
          onInput={(event) => setSql(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run(sql)}
        />
        <div class="sql-bar">
          <Button kind="primary" title="Ctrl+Enter" onClick={() => (running ? running.abort() : run(sql))}>
            {running ? "Stop" : "Run"}
          </Button>
          <select class="input" aria-label="Examples" onChange={(event) => choose(event.currentTarget)}>
            <option hidden>Examples</option>
            {EXAMPLES.map(([name, text]) => (
              <option key={name} value={text}>
                {name}
              </option>
            ))}
          </select>
          <output class="muted">
            {data && `${data.is_cut ? "The first " : ""}${plural(data.rows.length, "row")}`}
          </output>
        </div>
      </div>
      <div class="sql-result">
        {error && <Notice kind="error">{error}</Notice>}
        {data && <Result key={data} store={store} data={data} />}
        {!data && !error && (
          <div class="table-note">Ctrl+Enter runs the query. A click on a row with a ts goes to that time.</div>
        )}
      </div>
    </div>
  );
}

function Result({ store, data }: { store: Store; data: Rows }) {
  const columns = useMemo(() => {
    const column = (title: string, at: number): Column<Cell[]> => ({
      title,
      value: (row) => plain(row[at]),
      render: (row) => (row[at] === null ? <span class="muted">NULL</span> : String(plain(row[at]))),
      numeric: data.rows.every((row) => typeof row[at] !== "string"),
    });
    return data.columns.map(column);
  }, [data]);
  const goTo = (row: Cell[]) => {
    const [ts, dur] = ["ts", "dur"].map((name) => plain(row[data.columns.indexOf(name)]));
    if (ts === null || ts === undefined || typeof ts === "string") return;
    const from = Number((typeof ts === "number" ? BigInt(Math.round(ts)) : ts) - BigInt(store.outline.start_ts));
    const range = { from, to: from + Math.max(Math.round(Number(dur)) || 0, 0) };
    store.focus(range);
    store.update({ range, item: undefined, details: undefined });
  };
  return (
    <Table
      rows={data.rows}
      columns={columns}
      onRowClick={data.columns.includes("ts") ? goTo : undefined}
      empty="No rows."
    />
  );
}
