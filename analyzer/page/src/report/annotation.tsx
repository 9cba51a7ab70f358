// What annotated source and disassembly share.
import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { formatWeight } from "../flame";
import { Button } from "../shared";
import type { Focus } from "./FunctionView";
import { Card, percent } from "./parts";
import type { Sum } from "./sums";

interface CodeCardProps {
  title: string;
  headings: readonly string[];
  notice?: ComponentChildren;
  children: ComponentChildren;
}

export function CodeCard({ title, headings, notice, children }: CodeCardProps) {
  const body = useRef<HTMLTableSectionElement>(null);
  const showHottest = () => {
    const rows = [...(body.current?.querySelectorAll<HTMLElement>("[data-weight]") ?? [])];
    reveal(rows.sort((a, b) => Number(b.dataset.weight) - Number(a.dataset.weight))[0]);
  };
  return (
    <Card title={title} aside={<Button onClick={showHottest}>Go to the hottest</Button>}>
      {notice}
      <div class="code">
        <table class="mono">
          <thead>
            <tr>
              {headings.map((heading) => (
                <th key={heading}>{heading}</th>
              ))}
            </tr>
          </thead>
          <tbody ref={body}>{children}</tbody>
        </table>
      </div>
    </Card>
  );
}

export function reveal(row: HTMLElement | null | undefined): void {
  row?.scrollIntoView({ block: "center" });
  row?.focus({ preventScroll: true });
}

interface CodeRowProps {
  focus: Focus;
  sum?: Sum;
  id?: string;
  children: ComponentChildren;
}

/** A line or an instruction, tinted by its share. The root keeps a small share visible. */
export function CodeRow({ focus, sum, id, children }: CodeRowProps) {
  const cell = (weight = 0) => (
    <td class="share" title={weight > 0 ? formatWeight(weight, focus.selection.measure.unit) : undefined}>
      {weight > 0 && percent(weight, focus.total)}
    </td>
  );
  return (
    <tr id={id} tabIndex={-1} data-weight={sum?.total} style={sum && { "--heat": Math.sqrt(sum.total / focus.total) }}>
      {cell(sum?.self)}
      {cell(sum?.total)}
      {children}
    </tr>
  );
}

export function Gap({ count, noun }: { count: number; noun: string }) {
  return (
    <tr class="gap">
      <td colSpan={3} />
      <td>
        ⋯ {count} {noun}
        {count !== 1 && "s"} with no samples
      </td>
    </tr>
  );
}
