// What each stack held over time. A leak is a slope, and a cache a step.
import { Cut, formatBytes, Sparkline } from "../shared";
import type { HeldCurve } from "../timeline/types";

const MOST_SHOWN = 12;

export function HeldCurves({ curves, onChoose }: { curves: readonly HeldCurve[]; onChoose: (name: string) => void }) {
  const row = ({ functions, held, bytes_per_second: rate }: HeldCurve, index: number) => {
    const [name = "[unknown]", ...callers] = functions;
    return (
      <button key={index} type="button" class={rate ? "growing" : ""} onClick={() => onChoose(name)}>
        <span class="held-stack">
          <strong class="mono">
            <Cut name={name} />
          </strong>
          <span class="muted" title={functions.join(" < ")}>
            {callers.map((caller) => `in ${caller}`).join(" ")}
          </span>
        </span>
        <Sparkline points={[0, ...held].map((bytes, step) => [step / held.length, bytes])} />
        <span class="held-figures">
          <span>{formatBytes(held.at(-1) ?? 0)}</span>
          <span class={rate ? "" : "muted"}>{rate ? `+${formatBytes(rate)}/s` : "no growth"}</span>
        </span>
      </button>
    );
  };
  return (
    <section class="held" aria-label="Bytes held by each stack">
      {curves.slice(0, MOST_SHOWN).map(row)}
      {curves.length === 0 && <p class="muted">All that was allocated here was released.</p>}
    </section>
  );
}
