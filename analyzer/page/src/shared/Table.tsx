import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Button } from "./controls";
import { formatCount } from "./format";

type Value = string | number | bigint | null;

export interface Column<Row> {
  title: string;
  /** What the column is sorted by, and what it shows unless there is a `render`. */
  value: (row: Row) => Value;
  render?: (row: Row) => ComponentChildren;
  /** Aligned to the right, and sorted from the largest down at first. */
  numeric?: boolean;
  /** Left out on a narrow screen. */
  isMinor?: boolean;
}

export interface Sort {
  column: number;
  descending: boolean;
}

interface TableProps<Row> {
  columns: readonly Column<Row>[];
  rows: readonly Row[];
  /** The order until a heading is clicked. Without it, that of `rows`. */
  sort?: Sort;
  /** With this, the caller keeps the order. */
  onSort?: (sort: Sort) => void;
  /** What a row unfolds to. */
  below?: (row: Row) => ComponentChildren;
  onRowClick?: (row: Row) => void;
  isSelected?: (row: Row) => boolean;
  /** Shown when there are no rows. */
  empty?: string;
}

/** Rows put in the document at a time. */
const PAGE = 200;

/** `spin.c:9` comes before `spin.c:10`. */
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(a: Value, b: Value): number {
  if (a === null || b === null) return Number(b === null) - Number(a === null);
  if (typeof a === "string" || typeof b === "string") return collator.compare(String(a), String(b));
  return Number(a > b) - Number(a < b);
}

export function Table<Row>(props: TableProps<Row>) {
  const { columns, rows, onSort, below, onRowClick, isSelected, empty } = props;
  const own = useState(props.sort);
  const [sort, setSort] = onSort ? [props.sort, onSort] : own;
  const [shown, setShown] = useState(PAGE);
  const sorted = useMemo(() => {
    const value = sort && columns[sort.column]?.value;
    if (!value) return rows;
    return rows.toSorted((a, b) => compare(value(a), value(b)) * (sort.descending ? -1 : 1));
  }, [rows, columns, sort?.column, sort?.descending]);

  const classOf = ({ numeric, isMinor }: Column<Row>) => `${numeric ? "numeric" : ""} ${isMinor ? "minor" : ""}`;
  const heading = (it: Column<Row>, column: number) => {
    const { title, numeric = false } = it;
    const descending = sort?.column === column ? sort.descending : undefined;
    const order = descending === undefined ? undefined : descending ? "descending" : "ascending";
    return (
      <th key={column} class={classOf(it)} aria-sort={order}>
        <button type="button" onClick={() => setSort({ column, descending: order ? !descending : numeric })}>
          {title}
          {order && <span aria-hidden="true">{descending ? " ↓" : " ↑"}</span>}
        </button>
      </th>
    );
  };
  const line = (row: Row, index: number) => (
    <tr
      key={index}
      class={`${onRowClick ? "clickable" : ""} ${isSelected?.(row) ? "selected" : ""}`}
      tabIndex={onRowClick && 0}
      onClick={() => onRowClick?.(row)}
      onKeyDown={(event) => event.key === "Enter" && event.target === event.currentTarget && onRowClick?.(row)}
    >
      {columns.map((it, column) => (
        <td key={column} class={classOf(it)}>
          {it.render ? it.render(row) : String(it.value(row) ?? "")}
        </td>
      ))}
    </tr>
  );
  const lines = (row: Row, index: number) => {
    const more = below?.(row);
    return [
      line(row, index),
      more && (
        <tr key={`below ${index}`}>
          <td colSpan={columns.length}>{more}</td>
        </tr>
      ),
    ];
  };

  return (
    <>
      <table class="table">
        <thead>
          <tr>{columns.map(heading)}</tr>
        </thead>
        <tbody>{sorted.slice(0, shown).flatMap(lines)}</tbody>
      </table>
      {rows.length === 0 && empty && <div class="table-note">{empty}</div>}
      {rows.length > shown && (
        <div class="table-note">
          <Button onClick={() => setShown(shown * 2)}>Show more</Button> {formatCount(shown)} of{" "}
          {formatCount(rows.length)} rows
        </div>
      )}
    </>
  );
}
