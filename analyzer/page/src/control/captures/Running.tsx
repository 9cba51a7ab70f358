import { Button, formatBytes } from "../../shared";
import { control } from "../api";
import { useAction } from "../hooks";
import { Badge, Confirm, Failure, Fold } from "../parts";
import type { RunningCapture, Session } from "../types";
import { Counters } from "./Counters";
import { bytesOf, formatClock, Lacks, TallyBadge, TallyTable } from "./TallyTable";

interface OwnProps {
  capture: RunningCapture;
  deviceName: string;
  onChange: () => void;
}

export function OwnCapture({ capture, deviceName, onChange }: OwnProps) {
  const { id, about, daemon, session, duration_ms, keep_last_ms } = capture;
  const [stopping, saving] = [useAction(), useAction()];
  const stop = () => stopping.run(() => control("POST", `captures/${id}/stop`).then(onChange));
  const query = { device: about.device, daemon, session, name: `${about.name}, snapshot` };
  const snapshot = () => saving.run(() => control("POST", "sessions/snapshot", { query }).then(onChange));
  const isFinishing = stopping.isBusy || (duration_ms > 0 && about.elapsed_ms >= duration_ms);
  return (
    <article class="ct-card ct-running" aria-label={about.name}>
      <div class="ct-row ct-item">
        <span class="ct-dot recording" />
        <strong class="ct-clip">{about.name}</strong>
        <span class="muted">{deviceName}</span>
        {keep_last_ms > 0 && <Badge tone="accent">keeps the last {keep_last_ms / 1000} s</Badge>}
        <TallyBadge tally={about.tally} />
        <Lacks about={about} />
        <span class="ct-grow" />
        <span class="muted ct-figure">{formatBytes(bytesOf(about.tally))} written</span>
        <span class="ct-clock">
          {formatClock(about.elapsed_ms)}
          {duration_ms > 0 && <span class="muted"> / {formatClock(duration_ms)}</span>}
        </span>
        {keep_last_ms > 0 && (
          <Button disabled={saving.isBusy || isFinishing} onClick={snapshot}>
            Snapshot
          </Button>
        )}
        <Button kind="primary" disabled={isFinishing} onClick={stop}>
          {isFinishing ? "Finishing…" : "Stop"}
        </Button>
      </div>
      {duration_ms > 0 && <progress aria-label="Progress" max={duration_ms} value={about.elapsed_ms} />}
      <div class="ct-running-body">
        <Failure error={stopping.error ?? saving.error} />
        <TallyTable tally={about.tally} />
        {keep_last_ms === 0 && <Counters id={id} />}
      </div>
    </article>
  );
}

export function OthersCapture({
  device,
  session,
  onChange,
}: {
  device: string;
  session: Session;
  onChange: () => void;
}) {
  const { creator, output, state, elapsed_ms, is_flight_recorder, tally } = session;
  const action = useAction();
  const title = `Session ${session.session}`;
  const query = { device, daemon: session.daemon, session: session.session, name: `${title}, snapshot` };
  const ask = (route: string) => action.run(() => control("POST", `sessions/${route}`, { query }).then(onChange));
  const summary = (
    <>
      <strong>{title}</strong>
      <span class="muted ct-grow ct-clip">
        {creator}
        {output && `, into ${output}`}
      </span>
      {state !== "running" && <Badge>{state}</Badge>}
      {is_flight_recorder && <Badge tone="accent">flight recorder</Badge>}
      <TallyBadge tally={tally} />
      <span class="muted ct-figure">{formatBytes(bytesOf(tally))}</span>
      <span class="ct-figure">{formatClock(elapsed_ms)}</span>
    </>
  );
  const actions = (
    <>
      {is_flight_recorder && (
        <Button disabled={action.isBusy} onClick={() => ask("snapshot")}>
          Snapshot
        </Button>
      )}
      <Confirm
        question={`Stop session ${session.session}?`}
        consequence={`It was started by ${creator}. Its program gets a complete file with what has been recorded so far.`}
        verb="Stop"
        onConfirm={() => ask("stop")}
        trigger={(confirm) => (
          <Button disabled={action.isBusy} onClick={confirm}>
            Stop
          </Button>
        )}
      />
    </>
  );
  return (
    <Fold label={title} summary={summary} actions={actions} notice={<Failure error={action.error} />}>
      <TallyTable tally={tally} />
    </Fold>
  );
}
