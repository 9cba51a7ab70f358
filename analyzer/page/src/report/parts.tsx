// Small pieces that several views use.
import type { ComponentChildren } from "preact";
import { fileName, formatWeight } from "../flame";
import { type Column, Cut } from "../shared";
import type { Func, Selection } from "./model";
import { linkTo, toFunction } from "./place";

/** Two decimals, as in the text report. */
export function percent(part: number, whole: number): string {
  const share = whole === 0 ? 0 : (100 * part) / whole;
  return share > 0 && share < 0.005 ? "<0.01%" : `${share.toFixed(2)}%`;
}

export function Card({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Figure({ title, children, note, isAlarming }: FigureProps) {
  return (
    <div class="figure">
      <dt>{title}</dt>
      <dd class={isAlarming ? "alarming" : undefined}>
        {children} {note && <small>{note}</small>}
      </dd>
    </div>
  );
}

interface FigureProps {
  title: string;
  children: ComponentChildren;
  note?: string;
  isAlarming?: boolean;
}

export function Meter({ part, whole }: { part: number; whole: number }) {
  return (
    <span class="meter">
      <i style={{ width: `${(100 * part) / Math.max(whole, 1)}%` }} />
    </span>
  );
}

export function FunctionLink({ func }: { func: Func }) {
  return (
    <a class="mono name" {...linkTo(toFunction(func))}>
      <Cut name={func.name} />
    </a>
  );
}

/** A weight as a bar, a share of `whole` and an amount. */
export function weightColumn<Row>(
  title: string,
  value: (row: Row) => number,
  { measure }: Selection,
  whole: number,
): Column<Row> {
  const render = (row: Row) => (
    <span class={value(row) === 0 ? "weight none" : "weight"}>
      <Meter part={value(row)} whole={whole} />
      <span>{percent(value(row), whole)}</span>
      <span class="muted">{formatWeight(value(row), measure.unit)}</span>
    </span>
  );
  return { title, value, render, numeric: true };
}

export function libraryColumn<Row>(path: (row: Row) => string): Column<Row> {
  const render = (row: Row) => (
    <span class="muted short" title={path(row)}>
      {fileName(path(row))}
    </span>
  );
  return { title: "Library", value: (row) => fileName(path(row)), render, isMinor: true };
}
