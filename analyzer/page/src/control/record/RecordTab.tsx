import "./record.css";
import { Button, Icon, Notice } from "../../shared";
import type { Entry, Field, Schema } from "../api";
import { Badge, counted, Dialog, Fold, ICONS, IconButton, Section } from "../parts";
import type { Plugin } from "../types";
import { ConfigText } from "./ConfigText";
import type { Draft } from "./draft";
import { blockOf, named, PLUGINS, pluginName, replaced, SESSION, withSession } from "./entries";
import { DeviceContext, Fields } from "./Fields";
import { Probes } from "./Probes";
import { SavedConfigs } from "./SavedConfigs";
import { StartPanel } from "./StartPanel";
import { TargetChoice } from "./TargetChoice";

const INTERVAL: Field = {
  name: "sample_interval",
  kind: "integer",
  help: "Milliseconds between two polls.",
};

const SESSION_SCHEMA: Schema = [
  [
    { name: "sample_duration", kind: "integer", help: "The length of the capture in milliseconds." },
    { name: "result_max_size", kind: "integer", help: "End before the trace is larger than this many KiB." },
    { name: "split_file", kind: "bool", help: "Write a series of files, each of which opens alone." },
    { name: "split_file_max_size_mb", kind: "integer", help: "MiB at which the next file begins. The default is 200." },
    { name: "split_file_max_num", kind: "integer", help: "How many files are kept. The default is 10." },
    { name: "buffers", kind: "message", message: 1, is_repeated: true, help: "One for all plugins, or one for each." },
  ],
  [
    { name: "pages", kind: "integer", help: "The most 4 KiB pages that may wait to be written." },
    { name: "policy", kind: "enum", choices: ["RECYCLE", "FLATTEN"], help: "Drop the oldest records, or the newest." },
  ],
];

function Presets({ draft }: { draft: Draft }) {
  const toggle = (id: string, isOn: boolean) =>
    draft.choose({ presets: isOn ? draft.presets.filter((other) => other !== id) : [...draft.presets, id] });
  return (
    <div class="ct-presets">
      {draft.offered.map(({ id, title, help }) => {
        const isOn = draft.presets.includes(id);
        return (
          <button key={id} type="button" aria-pressed={isOn} onClick={() => toggle(id, isOn)}>
            <span class="ct-row">
              <strong class="ct-grow">{title}</strong>
              <span class="ct-tick">
                <Icon path={ICONS.check} size={11} />
              </span>
            </span>
            <span class="muted">{help}</span>
          </button>
        );
      })}
    </div>
  );
}

interface PluginFormProps {
  entry: Entry;
  plugin?: Plugin;
  startsOpen: boolean;
  /** Without an entry, takes it out. */
  onChange: (entry?: Entry) => void;
}

function PluginForm({ entry, plugin, startsOpen, onChange }: PluginFormProps) {
  const [name, block] = [pluginName(entry), entry.block ?? []];
  const config = blockOf(block, "config_data");
  const change = (outer: Entry[], inner: Entry[]) =>
    onChange({ ...entry, block: [...replaced(outer, "config_data", []), { name: "config_data", block: inner }] });
  const settings = new Set(config.map((field) => field.name)).size;
  const summary = (
    <>
      <strong class="ct-name">{name}</strong>
      <span class="muted ct-grow ct-clip">{plugin?.description}</span>
      {!plugin && <Badge tone="warning">not on this device</Badge>}
      {settings > 0 && <Badge>{counted(settings, "setting")}</Badge>}
    </>
  );
  const remove = <IconButton icon="close" label={`Take out ${name}`} onClick={() => onChange()} />;
  return (
    <Fold label={name} summary={summary} actions={remove} startsOpen={startsOpen}>
      {plugin && <Fields schema={plugin.schema} entries={config} onChange={(inner) => change(block, inner)} />}
      <div class="ct-polling">
        <Fields schema={[[INTERVAL]]} entries={block} onChange={(outer) => change(outer, config)} />
      </div>
    </Fold>
  );
}

interface Props {
  device: string;
  plugins: Plugin[];
  draft: Draft;
  onStarted: () => void;
}

export function RecordTab({ device, plugins, draft, onStarted }: Props) {
  const chosen = named(draft.entries, PLUGINS);
  const form = (entry: Entry, index: number) => (
    <PluginForm
      key={pluginName(entry)}
      entry={entry}
      plugin={plugins.find((plugin) => plugin.name === pluginName(entry))}
      startsOpen={draft.added === pluginName(entry)}
      onChange={(changed) =>
        draft.edit((all) => replaced(all, PLUGINS, chosen.toSpliced(index, 1, ...(changed ? [changed] : []))))
      }
    />
  );
  const add = (
    <select
      class="input ct-add"
      aria-label="Add a plugin"
      value=""
      onChange={(event) => draft.addPlugin(event.currentTarget.value)}
    >
      <option value="">Add a plugin…</option>
      {plugins
        .filter(({ name }) => !chosen.some((entry) => pluginName(entry) === name))
        .map(({ name }) => (
          <option key={name}>{name}</option>
        ))}
    </select>
  );
  const sessionSummary = (
    <>
      <strong class="ct-name">Limits</strong>
      <span class="muted ct-grow ct-clip">Length, size, split files and buffers</span>
    </>
  );
  return (
    <DeviceContext.Provider value={device}>
      <div class="ct-record">
        <div>
          {draft.isUnreadable && <Notice kind="warning">The form waits until the config's text has no errors.</Notice>}
          <div class={draft.isUnreadable ? "ct-dimmed" : ""} inert={!draft.entriesAreCurrent}>
            <Section title="What to record">
              <Presets draft={draft} />
            </Section>
            <Probes plugins={plugins} draft={draft} />
            <Section title="Target">
              <TargetChoice device={device} target={draft.target} onChange={(target) => draft.choose({ target })} />
              {draft.presetProblem && <Notice kind="warning">{draft.presetProblem}</Notice>}
              {draft.unaimed.map((name) => (
                <Notice key={name} kind="warning">
                  {name} cannot take this target, and still has the one in its form.
                </Notice>
              ))}
            </Section>
            <Section title="Plugins" aside={add}>
              <div class="ct-card">
                {chosen.map(form)}
                {chosen.length === 0 && <div class="ct-empty">Choose a preset above, or add a plugin.</div>}
              </div>
            </Section>
            <div class="ct-card">
              <Fold label="Limits" summary={sessionSummary}>
                <Fields
                  schema={SESSION_SCHEMA}
                  entries={blockOf(draft.entries, SESSION)}
                  onChange={(block) => draft.edit((all) => withSession(all, block))}
                />
              </Fold>
            </div>
          </div>
        </div>
        <aside>
          <StartPanel device={device} draft={draft} onStarted={onStarted} />
          <Section title="Config" aside={<SavedConfigs draft={draft} />}>
            <ConfigText text={draft.text} findings={draft.findings} onType={draft.type} />
          </Section>
        </aside>
      </div>
      {draft.question && (
        <Dialog
          title="Discard the changes to this config?"
          onClose={draft.question.cancel}
          actions={
            <Button kind="danger" onClick={draft.question.confirm}>
              Discard
            </Button>
          }
        >
          <p>They have been neither saved nor recorded with.</p>
        </Dialog>
      )}
    </DeviceContext.Provider>
  );
}
