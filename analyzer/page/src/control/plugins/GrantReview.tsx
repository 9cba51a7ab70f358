// Shows what a plugin asks for, and lets the operator give it less. The server words what the grant comes to.

import { useState } from "preact/hooks";
import { Button, Notice } from "../../shared";
import { messageOf } from "../../shared/api";
import { control } from "../api";
import { Chips } from "../Chips";
import { useAction, useSettled } from "../hooks";
import { Dialog, Failure, sentence } from "../parts";
import type { Reviewed } from "../types";

type Capability = Reviewed["asks"][number]["value"];
type Grant = Record<string, Capability>;

export interface Upload {
  file: File;
  first: Reviewed;
}

const LIMITS: Record<string, [label: string, unit: string]> = {
  memory_mib: ["Memory", "MiB"],
  cpu_percent: ["CPU", "% of one"],
  output_mib_per_s: ["Output", "MiB/s"],
};

const LISTS: Record<string, [label: string, example: string]> = {
  files: ["Read these files", "Add a narrower pattern"],
  tracepoints: ["Record these kernel events", "Add group/name"],
  processes: ["Observe these processes", "Add pid:N, uid:N or name:COMM"],
};

export function review(device: string, file: File, grant?: Grant, signal?: AbortSignal): Promise<Reviewed> {
  const query = { device, name: file.name, grant: grant && JSON.stringify(grant) };
  return control("POST", "plugins/review", { query, body: file, signal });
}

export function Phrases({ title, phrases }: { title: string; phrases: string[] }) {
  if (phrases.length === 0) return null;
  return (
    <section class="ct-phrases" aria-label={title}>
      <h3>{title}</h3>
      <ul>
        {phrases.map((phrase) => (
          <li key={phrase}>{phrase}</li>
        ))}
      </ul>
    </section>
  );
}

interface AskProps {
  ask: Reviewed["asks"][number];
  given?: Capability;
  onGive: (value: Capability) => void;
}

function Ask({ ask: { key, value: asked, words }, given, onGive }: AskProps) {
  if (typeof asked === "number") {
    const [label, unit] = LIMITS[key] ?? [key, ""];
    return (
      <label class="ct-limit">
        <span class="muted">{label}</span>
        <input
          class="input"
          type="number"
          min={1}
          max={asked}
          defaultValue={String(given)}
          onInput={({ currentTarget }) => onGive(Math.max(0, Math.trunc(Number(currentTarget.value))))}
        />
        <span class="muted">{unit}</span>
      </label>
    );
  }
  const isList = Array.isArray(given);
  const isGiven = isList ? given.length > 0 : given === true;
  const [label, example] = LISTS[key] ?? [sentence(words), "Add"];
  return (
    <div class="ct-ask">
      <label class="ct-row">
        <input type="checkbox" checked={isGiven} onChange={() => onGive(!isGiven ? asked : isList && [])} /> {label}
      </label>
      {isList && <Chips label={label} placeholder={example} values={given} onChange={onGive} />}
    </div>
  );
}

interface Props {
  device: string;
  upload: Upload;
  onInstalled: (name: string) => void;
  onClose: () => void;
}

export function GrantReview({ device, upload: { file, first }, onInstalled, onClose }: Props) {
  const [grant, setGrant] = useState(first.review.granted);
  const [shown, setShown] = useState<{ of: Grant; review?: Reviewed["review"]; error?: string }>({
    of: grant,
    review: first.review,
  });
  const [replaces, setReplaces] = useState(false);
  const installing = useAction();
  useSettled(
    (signal) =>
      shown.of !== grant &&
      review(device, file, grant, signal).then(
        (reviewed) => setShown({ of: grant, review: reviewed.review }),
        (error: unknown) => signal.aborted || setShown({ of: grant, error: messageOf(error) }),
      ),
    [grant],
  );

  // Only what has been put into words can be granted.
  const granted = shown.of === grant ? shown.review?.granted : undefined;
  const install = () =>
    installing.run(async () => {
      const query = { device, name: file.name, grant: JSON.stringify(granted), replace_built_in: replaces };
      await control("PUT", "plugins", { query, body: file });
      onInstalled(first.name);
    });
  const action = (
    <Button kind="primary" disabled={!granted || installing.isBusy || first.is_reserved !== replaces} onClick={install}>
      {installing.isBusy ? "Compiling…" : "Grant and install"}
    </Button>
  );
  const asks = (areLimits: boolean) =>
    first.asks
      .filter((ask) => (typeof ask.value === "number") === areLimits)
      .map((ask) => (
        <Ask
          key={ask.key}
          ask={ask}
          given={grant[ask.key]}
          onGive={(value) => setGrant({ ...grant, [ask.key]: value })}
        />
      ));
  return (
    <Dialog title={`Install ${first.name} ${first.version}?`} actions={action} onClose={onClose}>
      <p>{first.description}</p>
      <p class="mono muted ct-digest">sha256 {first.digest}</p>
      {first.installed_version !== null && (
        <Notice>It replaces the installed version, {first.installed_version}.</Notice>
      )}
      <Phrases title="To install it is to consent to" phrases={first.questions} />
      <h3>It asks for this. You may give it less.</h3>
      {asks(false)}
      <div class="ct-limits">{asks(true)}</div>
      {shown.review && (
        <div class="ct-verdict">
          <Phrases title="It will be allowed to" phrases={shown.review.allowed} />
          <Phrases title="It will not be allowed to" phrases={shown.review.withheld} />
          <Phrases title="The installed version is not allowed to" phrases={shown.review.gained} />
        </div>
      )}
      {shown.review?.warnings.map((warning) => (
        <Notice key={warning} kind="warning">
          {sentence(warning)}
        </Notice>
      ))}
      {first.is_reserved && (
        <Notice kind="warning">
          <label class="ct-row">
            <input type="checkbox" checked={replaces} onChange={() => setReplaces(!replaces)} />
            Its name belongs to a built-in or upstream plugin. Use this one in that one's place.
          </label>
        </Notice>
      )}
      <Failure error={shown.error ?? installing.error} />
    </Dialog>
  );
}
