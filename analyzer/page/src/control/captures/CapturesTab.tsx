import "./captures.css";
import { useState } from "preact/hooks";
import { Button, formatBytes, TextInput } from "../../shared";
import { control, showTimeline } from "../api";
import { type Polled, useAction, usePolled } from "../hooks";
import { DropZone, Failure, onEnter, Section, Waiting } from "../parts";
import type { Loadable } from "../record/draft";
import type { CaptureList, Session } from "../types";
import { Finished } from "./Finished";
import { OthersCapture, OwnCapture } from "./Running";

function OpenTrace() {
  const [path, setPath] = useState("");
  const [subject, setSubject] = useState("");
  const opening = useAction();
  const open = (shown: string, route: string, file: string, body?: File) => {
    setSubject(shown);
    opening.run(() => control<number>("POST", route, { query: { file }, body }).then(showTimeline));
  };
  const openPath = () => open(path, "open", path);
  return (
    <Section title="Open a trace">
      {opening.isBusy ? (
        <div class="ct-card">
          <Waiting>Importing {subject}…</Waiting>
        </div>
      ) : (
        <div class="ct-open">
          <DropZone
            label="Import a file"
            onFile={(file) => open(`${file.name} (${formatBytes(file.size)})`, "import", file.name, file)}
          >
            Drop a .hiprof, .htrace, perf.data or systrace file, or click.
          </DropZone>
          <div class="ct-card ct-padded ct-row">
            <TextInput
              class="ct-grow"
              label="Path of a trace"
              placeholder="Or a path on the machine that serves this page"
              value={path}
              onValue={setPath}
              onKeyDown={onEnter(openPath)}
            />
            <Button disabled={!path.trim()} onClick={openPath}>
              Open
            </Button>
          </div>
        </div>
      )}
      <Failure error={opening.error} />
    </Section>
  );
}

interface Props {
  captures: Polled<CaptureList>;
  /** Absent while it cannot be reached. */
  device?: string;
  nameOf: (address: string) => string;
  onReuse: (config: Loadable) => void;
}

export function CapturesTab({ captures, device, nameOf, onReuse }: Props) {
  const others = usePolled<Session[]>("sessions", { query: { device }, everyMs: 2000, isPaused: device === undefined });
  const { running = [], finished = [] } = captures.data ?? {};
  const refresh = () => {
    captures.refresh();
    others.refresh();
  };
  return (
    <>
      <Failure error={captures.error ?? others.error} onRetry={refresh} />
      {running.length > 0 && (
        <Section title="Recording">
          {running.map((capture) => (
            <OwnCapture
              key={capture.id}
              capture={capture}
              deviceName={nameOf(capture.about.device)}
              onChange={captures.refresh}
            />
          ))}
        </Section>
      )}
      {device !== undefined && others.data && others.data.length > 0 && (
        <Section title="Started elsewhere">
          <div class="ct-card">
            {others.data.map((session) => (
              <OthersCapture
                key={`${session.daemon} ${session.session}`}
                device={device}
                session={session}
                onChange={refresh}
              />
            ))}
          </div>
        </Section>
      )}
      <OpenTrace />
      <Section title="Finished">
        <div class="ct-card">
          {finished.map((capture) => (
            <Finished
              key={capture.id}
              capture={capture}
              deviceName={nameOf(capture.about.device)}
              onChange={captures.refresh}
              onReuse={onReuse}
            />
          ))}
          {captures.data && finished.length === 0 && (
            <div class="ct-empty">Captures that you record or import stay here until you delete them.</div>
          )}
        </div>
      </Section>
    </>
  );
}
