// The capture that is being put together. Its text is what counts: the form writes it, and the server reads it.

import { useState } from "preact/hooks";
import { messageOf } from "../../shared/api";
import { control, type Entry } from "../api";
import { useSettled, useStored } from "../hooks";
import type { Checked, Finding, PluginList, Preset, Process } from "../types";
import { named, PLUGINS, pluginEntry, pluginName, replaced, SESSION, toText } from "./entries";

export interface Target {
  kind: "system" | "processes" | "app";
  processes: { pid: number; name: string }[];
  app: string;
}

interface Stored {
  text: string;
  entries: Entry[];
  /** False from a change of the text until the server has read it. */
  entriesAreCurrent: boolean;
  /** Whether the text is the user's own, which the form would write anew. */
  isTyped: boolean;
  presets: string[];
  target: Target;
  /** The presets and the target that were last turned into plugins, and those plugins. */
  applied: { wish: string; plugins: Entry[] };
  /** The plugin whose form is unfolded. */
  added?: string;
  /** The saved config that it came from. */
  file: string;
  name: string;
  keepLastMs: number;
}

export type Draft = ReturnType<typeof useDraft>;

const FIRST_ENTRIES: Entry[] = [{ name: SESSION, block: [{ name: "sample_duration", word: "10000" }] }];
const WHOLE_SYSTEM: Target = { kind: "system", processes: [], app: "" };
const NO_PRESETS = { presets: [], applied: { wish: "", plugins: [] } };
const FIRST: Stored = {
  ...written(FIRST_ENTRIES),
  ...NO_PRESETS,
  target: WHOLE_SYSTEM,
  file: "",
  name: "",
  keepLastMs: 0,
};

function written(entries: Entry[]) {
  return { entries, text: toText(entries), entriesAreCurrent: true, isTyped: false };
}

/** Empty when there is nothing to ask for. */
function wishOf({ presets, target: { kind, processes, app } }: Stored): string {
  const pids = kind === "processes" ? processes.map((process) => process.pid) : [];
  return presets.length === 0 ? "" : JSON.stringify({ presets, pids, app: kind === "app" ? app.trim() : undefined });
}

function lackOf({ presets, target: { kind, processes, app } }: Stored): string | undefined {
  if (presets.length === 0) return undefined;
  if (kind === "processes" && processes.length === 0) return "Pick a process.";
  return kind === "app" && app.trim() === "" ? "Give the name of the processes." : undefined;
}

/** A plugin that the presets still want as before keeps the user's changes. */
function withPresets(entries: Entry[], before: Entry[], now: Entry[]): Entry[] {
  const find = (plugins: Entry[], name: string) => plugins.find((plugin) => pluginName(plugin) === name);
  const present = named(entries, PLUGINS);
  const kept = present.flatMap((plugin) => {
    const [old, fresh] = [find(before, pluginName(plugin)), find(now, pluginName(plugin))];
    return JSON.stringify(old) === JSON.stringify(fresh) ? [plugin] : fresh ? [fresh] : [];
  });
  return replaced(entries, PLUGINS, [...kept, ...now.filter((plugin) => !find(present, pluginName(plugin)))]);
}

/** A preset is off once one of its plugins has been taken out. */
function withEntries(state: Stored, entries: Entry[], offered: Preset[]): Stored {
  const names = (all: Entry[]) => named(all, PLUGINS).map(pluginName);
  const gone = names(state.entries).filter((name) => !names(entries).includes(name));
  const isWhole = (id: string) => !offered.find((preset) => preset.id === id)?.plugins.some((it) => gone.includes(it));
  const next = { ...state, entries, entriesAreCurrent: true, presets: state.presets.filter(isWhole) };
  if (next.presets.length === state.presets.length) return next;
  return { ...next, applied: { ...state.applied, wish: wishOf(next) } };
}

/** Nothing is asked of the device until its `plugins` are known. */
export function useDraft(device: string, plugins?: PluginList) {
  const [state, update] = useStored("draft", FIRST);
  const [checked, setChecked] = useState<{ text: string; findings: Finding[]; isReadable: boolean }>();
  const [refused, setRefused] = useState<{ wish: string; error: string }>();
  const offered = plugins?.presets ?? [];
  const set = (change: Partial<Stored>) => update((before) => ({ ...before, ...change }));
  const edit = (change: (entries: Entry[]) => Entry[]) =>
    update((before) => {
      const entries = change(before.entries);
      return before.entriesAreCurrent ? { ...withEntries(before, entries, offered), ...written(entries) } : before;
    });
  const { text, entriesAreCurrent } = state;
  const [wish, lack] = [wishOf(state), lackOf(state)];

  useSettled(
    async (signal) => {
      if (!plugins) return;
      const body = new Blob([text]);
      const { entries, findings } = await control<Checked>("POST", "config/check", {
        query: { device },
        body,
        signal,
      }).catch((error: unknown) => ({
        entries: undefined,
        findings: [{ is_error: true, line: null, column: null, message: messageOf(error) }],
      }));
      if (signal.aborted) return;
      setChecked({ text, findings, isReadable: Boolean(entries) });
      update((now) =>
        entries && now.text === text && !now.entriesAreCurrent ? withEntries(now, entries, offered) : now,
      );
    },
    [text, entriesAreCurrent, plugins],
  );

  /** Returns the text that results. */
  const applyPresets = async (signal?: AbortSignal) => {
    const call = () => control<Entry[]>("POST", "config/preset", { query: { device }, body: JSON.parse(wish), signal });
    const made = wish === "" ? [] : await call();
    const applied = (before: Stored) =>
      JSON.stringify(made) === JSON.stringify(before.applied.plugins)
        ? before
        : { ...before, ...written(withPresets(before.entries, before.applied.plugins, made)) };
    setRefused(undefined);
    update((now) => ({ ...applied(now), applied: { wish, plugins: made } }));
    return applied(state).text;
  };

  useSettled(
    async (signal) => {
      if (!plugins || lack || wish === state.applied.wish || !entriesAreCurrent) return;
      try {
        await applyPresets(signal);
      } catch (error) {
        if (!signal.aborted) setRefused({ wish, error: messageOf(error) });
      }
    },
    [wish, state.applied.wish, lack, entriesAreCurrent, plugins],
  );

  const findings = checked?.findings ?? [];
  const isApplied = wish === state.applied.wish && !lack;
  return {
    ...state,
    offered,
    set,
    edit,
    findings,
    isUnreadable: !entriesAreCurrent && checked?.isReadable === false,
    /** Why the presets are not in the config yet. */
    presetProblem: lack ?? (!isApplied && refused?.wish === wish ? refused.error : undefined),
    /** Whether the text says all that has been chosen. */
    isSettled: isApplied && entriesAreCurrent,
    hasErrors: checked?.text === text && findings.some((finding) => finding.is_error),
    /** A name stands for the pids that it has at this moment. */
    textToRecord: async () => (wish !== "" && state.target.kind === "app" ? applyPresets() : text),
    type: (typed: string) => set({ text: typed, entriesAreCurrent: false, isTyped: true }),
    load: ({ text: loaded, file = "" }: { text: string; file?: string }) =>
      set({ ...NO_PRESETS, text: loaded, file, entriesAreCurrent: false, isTyped: true, target: WHOLE_SYSTEM }),
    addPlugin: (name: string) => {
      set({ added: name });
      edit((all) => (named(all, PLUGINS).some((it) => pluginName(it) === name) ? all : [...all, pluginEntry(name)]));
    },
    aimAt: ({ pid, name }: Process) =>
      update((now) => ({
        ...now,
        presets: now.presets.length > 0 ? now.presets : ["samples"],
        target: { ...now.target, kind: "processes", processes: [{ pid, name }] },
      })),
    /** A pid means nothing on another device. */
    forgetProcesses: () =>
      update((now) => ({ ...now, applied: { ...now.applied, wish: "" }, target: { ...now.target, processes: [] } })),
  };
}
