import { useLayoutEffect, useRef } from "preact/hooks";
import { formatPercent } from "../shared";
import type { Box } from "./layout";
import { labelOf } from "./paint";
import { formatPair, formatWeight, type Unit } from "./source";

const GAP = 14;

interface TooltipProps {
  box: Box;
  /** In the window. */
  x: number;
  y: number;
  unit: Unit;
  total: number;
  hasSelf: boolean;
}

export function Tooltip({ box, x, y, unit, total, hasSelf }: TooltipProps) {
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!element.current) return;
    const { offsetWidth, offsetHeight, style } = element.current;
    style.left = `${Math.max(0, Math.min(x + GAP, innerWidth - offsetWidth - GAP))}px`;
    style.top = `${y + GAP + offsetHeight > innerHeight ? Math.max(0, y - GAP - offsetHeight) : y + GAP}px`;
  });
  const callable = box.isRemainder ? undefined : box.branch.callable;
  const line = (title: string, weight: number) => (
    <tr>
      <th>{title}</th>
      <td>{formatWeight(weight, unit)}</td>
      <td>{formatPercent(weight, total)}</td>
    </tr>
  );
  return (
    <div class="flame-tooltip" role="tooltip" ref={element}>
      <div class="mono flame-name">{labelOf(box)}</div>
      {callable && <div class="muted">{callable.library}</div>}
      {box.isRemainder && <div class="muted">Each is too small to draw.</div>}
      {!box.isRemainder && box.branch.pair && <div>{formatPair(box.branch.pair, unit)}</div>}
      <table hidden={!box.isRemainder && box.branch.pair !== undefined}>
        <tbody>
          {line("Total", box.weight)}
          {hasSelf && callable && line("Self", box.branch.own)}
        </tbody>
      </table>
    </div>
  );
}
