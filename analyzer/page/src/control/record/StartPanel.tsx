import { useState } from "preact/hooks";
import { Button, TextInput } from "../../shared";
import { control } from "../api";
import { useAction } from "../hooks";
import { Failure, Section } from "../parts";
import type { Draft } from "./draft";
import { blockOf, named, PLUGINS, pluginName, replaced, SESSION, scalarOf, withSession } from "./entries";
import { inWords, LengthInput } from "./LengthInput";

const DURATION = "sample_duration";
const KEPT_MS = [0, 10_000, 30_000, 60_000, 300_000];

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
  // The length that the config had when the text in the box stopped being one.
  const [mistyped, setMistyped] = useState<number>();
  const typeLength = (ms?: number) => {
    setMistyped(ms === undefined ? lengthMs : undefined);
    if (ms !== undefined && ms !== lengthMs) setLength(String(ms));
  };
  const keep = (keepLastMs: number) => {
    // It would end before it had anything to forget.
    if (keepLastMs > 0 && lengthMs > 0 && lengthMs <= keepLastMs) setLength("0");
    draft.set({ keepLastMs });
  };
  const start = () =>
    starting.run(async () => {
      const query = {
        device,
        name: draft.name.trim() || defaultName(draft),
        keep_last_ms: draft.keepLastMs,
        aim: JSON.stringify(draft.aim),
      };
      const text = await draft.textToRecord();
      await control("POST", "captures", { query, body: new Blob([text]) });
      draft.set({ safeText: text });
      onStarted();
    });
  const isReady =
    draft.isSettled && mistyped !== lengthMs && !draft.hasErrors && named(draft.entries, PLUGINS).length > 0;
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
          <label for="capture-length">
            <span class="muted">Length</span>
            <LengthInput ms={lengthMs} disabled={!draft.entriesAreCurrent} onChange={typeLength} />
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
        <Failure
          error={
            mistyped === lengthMs ? "Write a length such as 90 s, 2.5 min or 1 h, of up to 49 days." : starting.error
          }
        />
      </div>
    </Section>
  );
}
