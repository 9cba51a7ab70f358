import { Button, TextInput } from "../../shared";
import { control } from "../api";
import { useAction } from "../hooks";
import { Failure, Section } from "../parts";
import type { Draft } from "./draft";
import { blockOf, named, PLUGINS, pluginName, replaced, SESSION, scalarOf, withSession } from "./entries";

const DURATION = "sample_duration";
const LENGTHS_MS = [1000, 5000, 10_000, 30_000, 60_000, 300_000, 0];
const KEPT_MS = [0, 10_000, 30_000, 60_000, 300_000];

function inWords(ms: number): string {
  return ms >= 60_000 && ms % 60_000 === 0 ? `${ms / 60_000} min` : `${ms / 1000} s`;
}

/** The presets and the other plugins, such as `Scheduling, psi`. */
function defaultName({ file, offered, presets, entries }: Draft): string {
  const chosen = offered.filter((preset) => presets.includes(preset.id));
  const isOfPreset = (name: string) => chosen.some((preset) => preset.plugins.includes(name));
  const others = named(entries, PLUGINS)
    .map(pluginName)
    .filter((name) => !isOfPreset(name));
  return file.replace(/\.[^.]*$/, "") || [...chosen.map((preset) => preset.title), ...others].join(", ");
}

export function StartPanel({ device, draft, onStarted }: { device: string; draft: Draft; onStarted: () => void }) {
  const starting = useAction();
  const session = blockOf(draft.entries, SESSION);
  const lengthMs = Number(scalarOf(named(session, DURATION)[0])) || 0;
  const setLength = (word: string) =>
    draft.edit((all) => withSession(all, replaced(session, DURATION, word === "0" ? [] : [{ name: DURATION, word }])));
  const keep = (keepLastMs: number) => {
    // It would end before it had anything to forget.
    if (keepLastMs > 0 && lengthMs > 0 && lengthMs <= keepLastMs) setLength("0");
    draft.set({ keepLastMs });
  };
  const start = () =>
    starting.run(async () => {
      const query = { device, name: draft.name.trim() || defaultName(draft), keep_last_ms: draft.keepLastMs };
      await control("POST", "captures", { query, body: new Blob([await draft.textToRecord()]) });
      onStarted();
    });
  const isReady = draft.isSettled && !draft.hasErrors && named(draft.entries, PLUGINS).length > 0;
  return (
    <Section title="Capture">
      <div class="ct-card ct-padded">
        <div class="ct-start">
          <label for="capture-name">
            <span class="muted">Name</span>
            <TextInput
              id="capture-name"
              label="Name"
              placeholder={defaultName(draft)}
              value={draft.name}
              onValue={(name) => draft.set({ name })}
            />
          </label>
          <label>
            <span class="muted">Length</span>
            <select
              class="input"
              disabled={!draft.entriesAreCurrent}
              value={lengthMs}
              onChange={(event) => setLength(event.currentTarget.value)}
            >
              {[...new Set([...LENGTHS_MS, lengthMs])].map((ms) => (
                <option key={ms} value={ms}>
                  {ms === 0 ? "Until stopped" : inWords(ms)}
                </option>
              ))}
            </select>
          </label>
          <label>
            <span class="muted">Keep</span>
            <select
              class="input"
              value={draft.keepLastMs}
              onChange={(event) => keep(Number(event.currentTarget.value))}
            >
              {KEPT_MS.map((ms) => (
                <option key={ms} value={ms}>
                  {ms === 0 ? "Everything" : `The last ${inWords(ms)}`}
                </option>
              ))}
            </select>
          </label>
          <Button kind="primary" disabled={!isReady || starting.isBusy} onClick={start}>
            <span class={starting.isBusy ? "ct-spinner" : "ct-dot"} />{" "}
            {starting.isBusy ? "Starting…" : "Start recording"}
          </Button>
        </div>
        <Failure error={starting.error} />
      </div>
    </Section>
  );
}
