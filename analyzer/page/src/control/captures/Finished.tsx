import { Button, formatBytes, formatDuration, Icon, Notice } from "../../shared";
import { apiUrl } from "../../shared/api";
import { control, showTimeline } from "../api";
import { useAction } from "../hooks";
import { Badge, Confirm, Failure, Fold, ICONS, IconButton } from "../parts";
import type { Loadable } from "../record/draft";
import type { FinishedCapture } from "../types";
import { formatClock, Lacks, TallyBadge, TallyTable } from "./TallyTable";

const WHEN = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

interface Props {
  capture: FinishedCapture;
  deviceName: string;
  onChange: () => void;
  onReuse: (config: Loadable) => void;
}

export function Finished({ capture: { id, about, files, path, has_config }, deviceName, onChange, onReuse }: Props) {
  const [opening, action] = [useAction(), useAction()];
  const route = `captures/${encodeURIComponent(id)}`;
  const open = (file?: string) =>
    opening.run(() => control<number>("POST", `${route}/open`, { query: { file } }).then(showTimeline));
  const reuse = () =>
    action.run(async () => onReuse({ text: await control("GET", `${route}/config`), aim: about.aim }));
  const download = (file: string) => (
    <a
      class="button quiet"
      href={apiUrl(`control/${route}/download`, { file })}
      download={file}
      title={`Download ${file}`}
      aria-label={`Download ${file}`}
    >
      <Icon path={ICONS.download} size={14} />
    </a>
  );
  const size = formatBytes(files.reduce((sum, file) => sum + file.bytes, 0));
  const length = about.elapsed_ms < 60_000 ? formatDuration(about.elapsed_ms * 1e6) : formatClock(about.elapsed_ms);
  const main = files.find((file) => path.endsWith(`/${file.name}`));

  const summary = (
    <>
      <strong class="ct-clip">{about.name}</strong>
      {!about.has_ended && <Badge tone="warning">cut short</Badge>}
      {about.error ? <Badge tone="danger">failed</Badge> : <TallyBadge tally={about.tally} />}
      <Lacks about={about} />
      {files.length > 1 && <Badge>{files.length} files</Badge>}
      <span class="ct-grow" />
      <span class="muted ct-clip ct-device">{about.is_imported ? "Imported" : deviceName}</span>
      <span class="muted ct-figure ct-when">{about.started_ms > 0 && WHEN.format(about.started_ms)}</span>
      <span class="muted ct-figure">{about.elapsed_ms > 0 && length}</span>
      <span class="muted ct-figure">{size}</span>
    </>
  );
  const actions = (
    <>
      <Button class="ct-open-button" disabled={opening.isBusy || files.length === 0} onClick={() => open()}>
        {opening.isBusy ? <span class="ct-spinner" /> : "Open"}
      </Button>
      {main ? download(main.name) : <span class="ct-no-icon" />}
      <Confirm
        question={`Delete ${about.name}?`}
        consequence={`Its files (${size}) are deleted for good.`}
        verb="Delete"
        onConfirm={() => action.run(() => control("DELETE", route).then(onChange))}
        trigger={(ask) => <IconButton icon="trash" label={`Delete ${about.name}`} onClick={ask} />}
      />
    </>
  );
  return (
    <Fold
      label={about.name}
      summary={summary}
      actions={actions}
      notice={<Failure error={opening.error ?? action.error} />}
    >
      {!about.has_ended && (
        <Notice kind="warning">
          The page's server was killed during this capture. The file has what it had written.
        </Notice>
      )}
      {about.is_empty && (
        <Notice kind="warning">Nothing was recorded. The target may have been idle, or not have run.</Notice>
      )}
      <Failure error={about.error ?? undefined} />
      <TallyTable tally={about.tally} />
      {(files.length > 1 || !main) &&
        files.map(({ name, bytes }) => (
          <div key={name} class="ct-row ct-output">
            <span class="mono ct-grow ct-clip">{name}</span>
            <span class="muted">{formatBytes(bytes)}</span>
            {/\.(hiprof|htrace)$/.test(name) && <Button onClick={() => open(name)}>Open</Button>}
            {download(name)}
          </div>
        ))}
      <div class="ct-row ct-output">
        <span class="mono muted ct-grow">{path}</span>
        {has_config && <Button onClick={reuse}>Use this config</Button>}
      </div>
    </Fold>
  );
}
