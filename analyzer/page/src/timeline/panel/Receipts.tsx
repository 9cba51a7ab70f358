// What each plugin did, was allowed to do, and lost.

import { formatBytes, formatCount, formatDuration, Notice } from "../../shared";
import { useGet } from "../../shared/api";
import type { Store } from "../store";
import type { Capture, Receipt } from "../types";
import { Awaited } from "./Awaited";
import { Fact } from "./Details";

export function Receipts({ store }: { store: Store }) {
  return (
    <Awaited loaded={useGet<Capture>(`${store.path}/capture`)}>{(capture) => <Summary capture={capture} />}</Awaited>
  );
}

function Summary({ capture: { receipts, losses: lost, meta, warnings } }: { capture: Capture }) {
  const machine = meta.filter(([name]) => name !== "warning").map(([name, value]) => `${name} ${value}`);
  const cautions = [...meta.filter(([name]) => name === "warning").map(([, value]) => value), ...warnings];
  return (
    <div class="receipts">
      {lost.length > 0 && <Notice kind="error">{lost.join("\n")}</Notice>}
      {cautions.length > 0 && <Notice kind="warning">{cautions.join("\n")}</Notice>}
      <p class="muted">
        {receipts.length === 0
          ? "This trace has no receipts, so more may be missing from it than is known."
          : [...(lost.length === 0 ? ["Nothing was lost"] : []), ...machine].join(" · ")}
      </p>
      <div class="receipt-list">
        {receipts.map((receipt, index) => (
          <Card key={index} receipt={receipt} />
        ))}
      </div>
    </div>
  );
}

function Card({ receipt }: { receipt: Receipt }) {
  const folded = (name: string, text: string) =>
    text && (
      <details>
        <summary>{name}</summary>
        <pre>{text}</pre>
      </details>
    );
  return (
    <article class="receipt">
      <h2>
        {receipt.plugin} <span class="muted">{receipt.version}</span>
        <span class={`receipt-state ${receipt.state === "failed" ? "late" : "muted"}`}>{receipt.state}</span>
      </h2>
      <dl class="facts">
        {receipt.failure && <Fact name="Failure">{receipt.failure}</Fact>}
        <Fact name="Records">
          {formatCount(receipt.records)} <span class="muted">· {formatBytes(receipt.bytes)}</span>
        </Fact>
        <Fact name="CPU time">{formatDuration(receipt.cpu_ns)}</Fact>
        <Fact name="Peak memory">{formatBytes(receipt.peak_memory_bytes)}</Fact>
      </dl>
      {folded("Grants", receipt.grants)}
      {folded("Config", receipt.config)}
      {folded("Log", receipt.log)}
      {folded("SHA-256", receipt.digest)}
    </article>
  );
}
