import { useMemo } from "preact/hooks";
import { Notice } from "../shared";
import { CodeCard, CodeRow, Gap } from "./annotation";
import type { Focus } from "./FunctionView";
import { at } from "./model";
import { type Group, sumBy } from "./sums";

const CONTEXT_LINES = 6;

function File({ focus, file, sums }: { focus: Focus; file: number; sums: Map<number, Group> }) {
  const { data, sources } = focus.selection.model;
  const [name, source] = [at(data.files, file), sources.get(file)];
  const lines = source?.lines ?? {};
  const sampled = [...sums.keys()].sort((a, b) => a - b);
  const [first, last] = [at(sampled, 0) - CONTEXT_LINES, at(sampled, sampled.length - 1) + CONTEXT_LINES];
  const quoted = Object.keys(lines).map(Number);
  // A line that was quoted alone is there for the disassembly.
  const near = quoted.filter((line) => line >= first && line <= last && (line - 1 in lines || line + 1 in lines));
  const shown = [...new Set([...sampled, ...near])].sort((a, b) => a - b);

  let notice: string | undefined;
  if (!data.sources) notice = "Make the report with --add-source-code to see the text of these lines.";
  else if (!source) notice = "This function was left out by --min-func-percent or --binary-filter.";
  else if (source.problem) notice = `No text: ${source.problem}.`;
  else if (source.is_newer) notice = `${source.path} is newer than the trace, so its lines may have moved.`;
  else if (source.path !== name) notice = `The text is that of ${source.path}.`;
  return (
    <CodeCard
      title={name}
      headings={["Self", "Total", "Line", "Source"]}
      notice={notice && <Notice kind={source?.is_newer ? "warning" : "info"}>{notice}</Notice>}
    >
      {shown.flatMap((line, index) => {
        const skipped = line - (shown[index - 1] ?? line) - 1;
        return [
          skipped > 0 && near.length > 0 && <Gap key={-line} count={skipped} noun="line" />,
          <CodeRow key={line} focus={focus} sum={sums.get(line)}>
            <td class="number">{line}</td>
            <td>{lines[line]}</td>
          </CodeRow>,
        ];
      })}
    </CodeCard>
  );
}

export function SourceView({ focus }: { focus: Focus }) {
  const files = useMemo(() => {
    const { stacks, func } = focus;
    const byFile = sumBy(stacks, (site) => (site.func === func ? site.line?.[0] : undefined));
    const linesOf = (file: number) =>
      sumBy(stacks, (site) => (site.func === func && site.line?.[0] === file ? site.line[1] : undefined));
    return [...byFile].sort(([, a], [, b]) => b.total - a.total).map(([file]) => ({ file, sums: linesOf(file) }));
  }, [focus]);
  if (files.length === 0) {
    return (
      <Notice>No lines are known for this function. Build it with -g, or give its debug file with --symfs.</Notice>
    );
  }
  return (
    <>
      {files.map((it) => (
        <File key={it.file} focus={focus} {...it} />
      ))}
    </>
  );
}
