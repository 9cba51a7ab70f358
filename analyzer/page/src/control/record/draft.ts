// The capture that is being put together. Its text is what counts: the form patches it, and the server reads it.

import { useState } from "preact/hooks";
import { messageOf } from "../../shared/api";
import { control, type Entry } from "../api";
import { useSettled, useStored } from "../hooks";
import type { Aim, Checked, Finding, PluginList, Preset, Process } from "../types";
import { named, PLUGINS, pluginEntry, pluginName, SESSION, toText } from "./entries";
import { type Applied, withAim, withPresets } from "./merge";
import { patched } from "./patch";
import { aimOf, lackOf, type Target, targetOf, WHOLE_SYSTEM } from "./target";

export interface Loadable {
  text: string;
  file?: string;
  /** The target that a capture had. */
  aim?: Aim | null;
}

interface Stored {
  text: string;
  entries: Entry[];
  /** False from a change of the text until the server has read it. */
  entriesAreCurrent: boolean;
  presets: string[];
  target: Target;
  /** The presets and the target that were last brought into the text. */
  applied: Applied & { wish: string; aim: string };
  /** The plugins that cannot take that target. */
  unaimed: string[];
  /** The plugin whose form is unfolded. */
  added?: string;
  /** The saved config that it came from. */
  file: string;
  /** The text as it was last opened, saved or recorded with. */
  safeText: string;
  name: string;
  keepLastMs: number;
}

export type Draft = ReturnType<typeof useDraft>;

const FIRST_ENTRIES: Entry[] = [{ name: SESSION, block: [{ name: "sample_duration", word: "10000" }] }];
const MOST_UNDONE = 50;
const NO_PRESETS = { presets: [], applied: { wish: "", aim: "", plugins: [], own: [] }, unaimed: [] };
const FIRST: Stored = {
  entries: FIRST_ENTRIES,
  text: toText(FIRST_ENTRIES),
  entriesAreCurrent: true,
  ...NO_PRESETS,
  target: WHOLE_SYSTEM,
  file: "",
  safeText: toText(FIRST_ENTRIES),
  name: "",
  keepLastMs: 0,
};
FIRST.applied = { ...FIRST.applied, aim: aimText(FIRST.target) };

function written(state: Stored, entries: Entry[]) {
  return { entries, text: patched(state.text, state.entries, entries) };
}

/** Empty for the config's own. */
function aimText(target: Target): string {
  return JSON.stringify(aimOf(target)) ?? "";
}

/** Empty when there is nothing to ask for. */
function wishOf(state: Stored): string {
  return state.presets.length === 0 ? "" : JSON.stringify({ presets: state.presets, ...aimOf(state.target) });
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
  const [state, update] = useStored("draft-3", FIRST);
  const [history, setHistory] = useState<Stored[]>([]);
  /** Before each step that may take something away. */
  const remember = () => setHistory((all) => [...all.slice(-MOST_UNDONE), state]);
  const [checked, setChecked] = useState<{ text: string; findings: Finding[]; isReadable: boolean }>();
  const [refused, setRefused] = useState<{ wish: string; error: string }>();
  const [offer, setOffer] = useState<Loadable>();
  const offered = plugins?.presets ?? [];
  const set = (change: Partial<Stored>) => update((before) => ({ ...before, ...change }));
  const edit = (change: (entries: Entry[]) => Entry[]) => {
    remember();
    update((before) => {
      const entries = change(before.entries);
      return before.entriesAreCurrent
        ? { ...withEntries(before, entries, offered), ...written(before, entries) }
        : before;
    });
  };
  const { text, entriesAreCurrent } = state;
  const [wish, aim, lack] = [wishOf(state), aimText(state.target), lackOf(state.target)];
  const isApplied = wish === state.applied.wish && aim === state.applied.aim && !lack;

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
    const applied = (before: Stored): Stored => {
      const [known, isNewAim] = [plugins?.plugins ?? [], aim !== "" && aim !== before.applied.aim];
      const toAim = (entries: Entry[]) => (isNewAim ? withAim(entries, JSON.parse(aim) as Aim, known) : undefined);
      const [aimed, missed] = toAim(before.entries) ?? [before.entries, before.unaimed];
      const [own] = toAim(before.applied.own) ?? [before.applied.own];
      const [entries, now] = withPresets(aimed, { ...before.applied, own }, made, known);
      const unaimed = missed.filter((name) => !made.some((plugin) => pluginName(plugin) === name));
      return { ...before, ...written(before, entries), applied: { ...now, wish, aim }, unaimed };
    };
    setRefused(undefined);
    update((now) => (now.entriesAreCurrent ? applied(now) : now));
    return applied(state).text;
  };

  useSettled(
    async (signal) => {
      if (!plugins || lack || isApplied || !entriesAreCurrent) return;
      try {
        await applyPresets(signal);
      } catch (error) {
        if (!signal.aborted) setRefused({ wish, error: messageOf(error) });
      }
    },
    [wish, aim, isApplied, lack, entriesAreCurrent, plugins],
  );

  const open = ({ text, file = "", aim }: Loadable) => {
    const target = targetOf(aim);
    const applied = { ...NO_PRESETS.applied, aim: aimText(target) };
    remember();
    setOffer(undefined);
    set({ ...NO_PRESETS, applied, text, safeText: text, file, entriesAreCurrent: false, target });
  };

  const findings = checked?.findings ?? [];
  return {
    ...state,
    offered,
    aim: aimOf(state.target),
    set,
    edit,
    choose: (change: Pick<Partial<Stored>, "presets" | "target">) => {
      remember();
      set(change);
    },
    undo:
      history.length === 0
        ? undefined
        : () => {
            update((now) => history.at(-1) ?? now);
            setHistory(history.slice(0, -1));
          },
    findings,
    isUnreadable: !entriesAreCurrent && checked?.isReadable === false,
    /** Why the presets are not in the config yet. */
    presetProblem: lack ?? (!isApplied && refused?.wish === wish ? refused.error : undefined),
    /** Whether the text says all that has been chosen. */
    isSettled: isApplied && entriesAreCurrent,
    hasErrors: checked?.text === text && findings.some((finding) => finding.is_error),
    /** A name or a group stands for the pids that it has at this moment. */
    textToRecord: async () =>
      wish !== "" && !["system", "processes"].includes(state.target.kind) ? applyPresets() : text,
    type: (typed: string) => set({ text: typed, entriesAreCurrent: false }),
    load: (config: Loadable) => ([state.safeText, config.text].includes(text) ? open(config) : setOffer(config)),
    /** While a config waits to be opened over text that has not been saved. */
    question: offer && { confirm: () => open(offer), cancel: () => setOffer(undefined) },
    addPlugin: (name: string) => {
      set({ added: name });
      edit((all) => (named(all, PLUGINS).some((it) => pluginName(it) === name) ? all : [...all, pluginEntry(name)]));
    },
    aimAt: ({ pid, name }: Process) => {
      remember();
      update((now) => ({
        ...now,
        presets: named(now.entries, PLUGINS).length > 0 ? now.presets : ["samples"],
        target: { ...now.target, kind: "processes", processes: [{ pid, name }] },
      }));
    },
    /** A pid means nothing on another device. */
    forgetProcesses: () =>
      update((now) => ({ ...now, applied: { ...now.applied, wish: "" }, target: { ...now.target, processes: [] } })),
  };
}
