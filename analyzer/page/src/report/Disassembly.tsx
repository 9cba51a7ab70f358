import { useMemo } from "preact/hooks";
import { fileName } from "../flame";
import { Notice } from "../shared";
import { CodeCard, CodeRow, Gap, reveal } from "./annotation";
import type { Line } from "./data";
import type { Focus } from "./FunctionView";
import { at, type Model, type Site } from "./model";
import { FunctionLink } from "./parts";
import { sumBy } from "./sums";
import type { Instruction } from "./types";

/** A function that is inlined may be in very many others. */
const MOST_LISTINGS = 8;

function SourceLine({ model, line: [file, line] }: { model: Model; line: Line }) {
  return (
    <tr class="origin">
      <td colSpan={3} />
      <td>
        <span>{`${fileName(at(model.data.files, file))}:${line}`}</span> {model.sources.get(file)?.lines[line]?.trim()}
      </td>
    </tr>
  );
}

function Code({ focus, index }: { focus: Focus; index: number }) {
  const { selection, func, stacks } = focus;
  const { model } = selection;
  const listing = at(model.data.listings ?? [], index);
  const sums = useMemo(() => {
    const rowOf = ({ instruction }: Site) => (instruction?.[0] === index ? instruction[1] : undefined);
    // The innermost site may be of a function that was inlined into this one, at the same instruction.
    const isOurs = (site: Site, depth: number, sites: readonly Site[]) =>
      site.func === func || (depth === 0 && sites.some((outer) => outer.func === func && rowOf(outer) === rowOf(site)));
    return sumBy(stacks, (site, depth, { sites }) => (isOurs(site, depth, sites) ? rowOf(site) : undefined));
  }, [stacks, func, index]);
  const known = useMemo(
    () => new Map(model.functions.filter((it) => it.library === func.library).map((it) => [it.name, it])),
    [model, func],
  );

  const hasInlined = stacks.some(
    ({ sites: [site] }) => site?.func !== func && site?.isInlined && site.instruction?.[0] === index,
  );
  const idOf = (offset: number) => `instruction-${index}-${offset}`;
  const targets = new Set(listing.rows.map((row) => row.jump));
  const remark = ({ offset, jump, callee }: Instruction) => {
    if (jump !== undefined) {
      return (
        <button type="button" title="Go to the target" onClick={() => reveal(document.getElementById(idOf(jump)))}>
          {jump <= offset ? "↑ back" : "↓ ahead"}
        </button>
      );
    }
    const sampled = callee === undefined ? undefined : known.get(callee);
    return sampled ? <FunctionLink func={sampled} /> : callee;
  };
  const row = (instruction: Instruction, number: number) => {
    const { offset, text, line, skipped } = instruction;
    const [, mnemonic = text, operands = ""] = /^(\S+) (.*)$/.exec(text) ?? [];
    const isNewLine = skipped || String(line) !== String(listing.rows[number - 1]?.line);
    return [
      skipped && <Gap key={`gap ${offset}`} count={skipped} noun="instruction" />,
      line && isNewLine && <SourceLine key={`line ${offset}`} model={model} line={line} />,
      <CodeRow key={offset} id={idOf(offset)} focus={focus} sum={sums.get(number)}>
        <td class={targets.has(offset) ? "number target" : "number"}>
          {(BigInt(listing.address) + BigInt(offset)).toString(16)}
        </td>
        <td>
          <b>{mnemonic.padEnd(7)}</b> {operands} <span class="remark">{remark(instruction)}</span>
        </td>
      </CodeRow>,
    ];
  };
  return (
    <CodeCard
      title={listing.name === func.name ? func.name : `Inlined in ${listing.name}`}
      headings={[hasInlined ? "Self, with inlined calls" : "Self", "Total", "Address", "Instruction"]}
    >
      {listing.rows.flatMap(row)}
      {listing.skipped_after > 0 && <Gap count={listing.skipped_after} noun="instruction" />}
    </CodeCard>
  );
}

export function Disassembly({ focus }: { focus: Focus }) {
  const { selection, func, stacks } = focus;
  const { listings, unlisted, libraries } = selection.model.data;
  const found = useMemo(
    () => [...sumBy(stacks, (site) => (site.func === func ? site.instruction?.[0] : undefined))],
    [stacks, func],
  ).sort(([, a], [, b]) => b.total - a.total);
  if (!listings) return <Notice>Make the report with --add-disassembly to see this function's instructions.</Notice>;
  if (found.length === 0) {
    const why = unlisted.find(([library]) => libraries[library] === func.library)?.[1];
    return <Notice>No disassembly: {why ?? "it was left out by --min-func-percent or --binary-filter"}.</Notice>;
  }
  return (
    <>
      {found.slice(0, MOST_LISTINGS).map(([index]) => (
        <Code key={index} focus={focus} index={index} />
      ))}
      {found.length > MOST_LISTINGS && (
        <Notice>It has less weight in {found.length - MOST_LISTINGS} more functions, which are not shown.</Notice>
      )}
    </>
  );
}
