// The SQL box. A click on a row that has a `ts` goes there, and selects what it is about.

import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Button, type Column, Notice, Table } from "../../shared";
import { address, onAddress, useAddress } from "../../shared/address";
import { type Loaded, messageOf, post } from "../../shared/api";
import { showExactly } from "../locate";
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
  const [kept, keep] = useAddress("sql");
  // The address holds no empty value, so an emptied box is kept as a space.
  const [sql, setSql] = [kept === " " ? "" : kept || (EXAMPLES[0]?.[1] ?? ""), (text: string) => keep(text || " ")];
  const asked = useRef("");
  const [result, setResult] = useState<Loaded<Rows>>({});
  const [running, setRunning] = useState<AbortController>();

  const run = async (text: string) => {
    const controller = new AbortController();
    asked.current = text;
    setSql(text);
    setRunning((earlier) => {
      earlier?.abort();
      return controller;
    });
    const outcome = await post<Rows>(`${store.path}/sql`, { sql: text }, controller.signal).then(
      (data) => ({ data }),
      (error: unknown) => ({ error: messageOf(error) }),
    );
    setRunning((latest) => (latest === controller ? undefined : latest));
    if (!controller.signal.aborted) setResult(outcome);
  };
  const choose = (select: HTMLSelectElement) => {
    void run(select.value);
    select.selectedIndex = 0;
  };
  // An address that shows a query comes back to its rows.
  useEffect(() => {
    const follow = (isNavigation = true) => {
      const text = address().get("tab") === "sql" ? (address().get("sql") ?? "") : "";
      if (isNavigation && text.trim() !== "" && text !== asked.current) void run(text);
    };
    follow();
    return onAddress(follow);
  }, []);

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
          <div class="table-note">Ctrl+Enter runs the query. A click on a row with a ts shows it in the lanes.</div>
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
    const cell = (name: string) => plain(row[data.columns.indexOf(name)]);
    const [ts, dur, name] = [cell("ts"), cell("dur"), cell("name") ?? cell("function")];
    if (ts === null || typeof ts === "string") return;
    const from = Number((typeof ts === "number" ? BigInt(Math.round(ts)) : ts) - BigInt(store.outline.start_ts));
    const [tid, itid, pid] = ["tid", "itid", "pid"]
      .map(cell)
      .map((id) => (Number.isInteger(id) ? Number(id) : undefined));
    const to = from + Math.max(Math.round(Number(dur)) || 0, 0);
    void showExactly(store, { from, to, tid, itid, pid, name: name?.toString() }, true);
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
