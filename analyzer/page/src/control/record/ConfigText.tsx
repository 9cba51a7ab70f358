import { useRef } from "preact/hooks";
import { sentence } from "../parts";
import type { Finding } from "../types";

const FEWEST_LINES = 8;
/** Beyond this many, lines have no numbers. */
const MOST_LINES = 5000;

interface Props {
  text: string;
  findings: Finding[];
  onType: (text: string) => void;
}

export function ConfigText({ text, findings, onType }: Props) {
  const area = useRef<HTMLTextAreaElement>(null);
  const lines = text.split("\n");
  const toneOf = (found?: Finding) => (found ? (found.is_error ? "error" : "warning") : "");
  const goTo = ({ line, column }: Finding) => {
    if (line === null) return;
    const before = [...(lines[line - 1] ?? "")].slice(0, (column ?? 1) - 1).join("");
    const at = [...lines.slice(0, line - 1), before].join("\n").length;
    area.current?.focus({ preventScroll: true });
    area.current?.setSelectionRange(at, at + (/^\S*/.exec(text.slice(at))?.[0].length ?? 0));
    area.current?.previousElementSibling?.children[line - 1]?.scrollIntoView({ block: "nearest" });
  };
  return (
    <div class="ct-card ct-config">
      <div class="ct-editor-view">
        <div class="ct-editor mono">
          <div aria-hidden="true">
            {lines.slice(0, MOST_LINES).map((_, index) => (
              <div key={index} class={toneOf(findings.find((found) => found.line === index + 1))}>
                {index + 1}
              </div>
            ))}
          </div>
          <textarea
            ref={area}
            aria-label="Config text"
            rows={Math.max(lines.length + 1, FEWEST_LINES)}
            wrap="off"
            spellcheck={false}
            value={text}
            onInput={(event) => onType(event.currentTarget.value)}
          />
        </div>
      </div>
      {findings.length > 0 && (
        <ul class="ct-findings" aria-label="Errors and warnings">
          {findings.map((found, index) => (
            <li key={index} class={toneOf(found)}>
              <button type="button" disabled={found.line === null} onClick={() => goTo(found)}>
                <strong>
                  {found.is_error ? "Error" : "Warning"}
                  {found.line !== null && ` on line ${found.line}`}
                </strong>{" "}
                {sentence(found.message)}
              </button>
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}
