// A capture's length, typed or picked.
import { useState } from "preact/hooks";

const UNTIL_STOPPED = "Until stopped";
const USUAL_MS = [1000, 5000, 10_000, 30_000, 60_000, 300_000, 0];
const UNITS_MS: Record<string, number> = { ms: 1, "": 1000, s: 1000, m: 60_000, min: 60_000, h: 3_600_000 };
/** What `sample_duration` can hold. */
const MOST_MS = 2 ** 32 - 1;

export function inWords(ms: number): string {
  if (ms === 0) return UNTIL_STOPPED;
  return ms % 60_000 === 0 ? `${ms / 60_000} min` : `${ms / 1000} s`;
}

function parse(text: string): number | undefined {
  if (UNTIL_STOPPED.toLowerCase().startsWith(text.trim().toLowerCase())) return 0;
  const [, number, unit = ""] = /^(\d+\.?\d*|\.\d+)\s*(ms|s|min|m|h|)$/.exec(text.trim().toLowerCase()) ?? [];
  const ms = Math.ceil(Number((Number(number) * (UNITS_MS[unit] ?? 0)).toPrecision(12)));
  return ms <= MOST_MS ? ms : undefined;
}

interface Props {
  ms: number;
  disabled: boolean;
  /** Undefined while the text is no length. */
  onChange: (ms?: number) => void;
}

export function LengthInput({ ms, disabled, onChange }: Props) {
  const [typed, setTyped] = useState<{ text: string; ms: number }>();
  const text = typed?.ms === ms ? typed.text : inWords(ms);
  const type = (text: string) => {
    setTyped({ text, ms: parse(text) ?? ms });
    onChange(parse(text));
  };
  return (
    <>
      <input
        id="capture-length"
        class="input"
        list="capture-lengths"
        autocomplete="off"
        placeholder={UNTIL_STOPPED}
        disabled={disabled}
        aria-invalid={parse(text) === undefined}
        value={text}
        onFocus={(event) => event.currentTarget.select()}
        onInput={(event) => type(event.currentTarget.value)}
        onBlur={() => parse(text) !== undefined && setTyped(undefined)}
      />
      <datalist id="capture-lengths">
        {USUAL_MS.map((ms) => (
          <option key={ms} value={inWords(ms)} />
        ))}
      </datalist>
    </>
  );
}
