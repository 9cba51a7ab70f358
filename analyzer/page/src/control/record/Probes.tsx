// The functions and events to time, for whichever plugin takes a list of probes.
import { Chips } from "../Chips";
import { Section } from "../parts";
import type { Plugin } from "../types";
import type { Draft } from "./draft";
import { named, PLUGINS, pluginEntry, pluginName, replaced, scalarOf } from "./entries";
import { configOf, PROBES, withAim, withConfig } from "./merge";

export function Probes({ plugins, draft }: { plugins: Plugin[]; draft: Draft }) {
  const plugin = plugins.find(({ built_in, schema }) => built_in && schema[0]?.some(({ name }) => name === PROBES));
  if (!plugin) return null;
  const chosen = named(draft.entries, PLUGINS);
  const present = chosen.find((entry) => pluginName(entry) === plugin.name);
  const change = (specs: string[]) => {
    const probes = specs.map((text) => ({ name: PROBES, text }));
    const edited = [withConfig(present ?? pluginEntry(plugin.name), replaced(configOf(present), PROBES, probes))];
    const [aimed] = draft.aim ? withAim(edited, draft.aim, plugins) : [edited];
    draft.edit((all) =>
      replaced(all, PLUGINS, chosen.toSpliced(present ? chosen.indexOf(present) : chosen.length, 1, ...aimed)),
    );
  };
  return (
    <Section title="Probes">
      <Chips
        label="Probes to time"
        placeholder="uprobe:PATH:FUNCTION, usdt:PATH:PROVIDER:NAME, kprobe:FUNCTION or tracepoint:GROUP:NAME"
        values={named(configOf(present), PROBES).map(scalarOf)}
        onChange={change}
      />
    </Section>
  );
}
