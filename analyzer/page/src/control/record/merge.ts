// Brings presets and a target into a config, beside what the user has set there.
import type { Entry, Field, Schema } from "../api";
import type { Aim, Plugin } from "../types";
import { blockOf, isSame, named, PLUGINS, pluginName, replaced } from "./entries";

const CONFIG = "config_data";
export const PROBES = "probes";

/** The plugins that presets gave, and those of them that the user had before, as they then were. */
export interface Applied {
  plugins: Entry[];
  own: Entry[];
}

export const holdsPids = ({ kind, name }: Field) => kind === "integer" && /(^|_)pids?$/.test(name);
const holdsName = ({ kind, name }: Field) => kind === "string" && /^(app|(\w+_)?process_name)$/.test(name);
const holdsGroup = ({ kind, name }: Field) => kind === "string" && name === "group";
const holdsTarget = (field: Field) =>
  holdsPids(field) || holdsName(field) || holdsGroup(field) || field.name === "tids";

const find = (plugins: Entry[], name: string) => plugins.find((plugin) => pluginName(plugin) === name);
export const configOf = (plugin?: Entry) => blockOf(plugin?.block ?? [], CONFIG);
export const withConfig = (plugin: Entry, block: Entry[]) => ({
  ...plugin,
  block: replaced(plugin.block ?? [], CONFIG, [{ name: CONFIG, block }]),
});

/** Takes out of `now` what `old` had put there, unless it was the user's `own`, and puts `fresh` in. */
function merged(schema: Schema, message: number, ...sides: [now: Entry[], own: Entry[], old: Entry[], fresh: Entry[]]) {
  let [result] = sides;
  for (const field of schema[message] ?? []) {
    const [now = [], own = [], old = [], fresh = []] = sides.map((side) => named(side, field.name));
    if (isSame(old, fresh)) continue;
    const has = (list: Entry[], entry: Entry) => list.some((it) => isSame(it, entry));
    let values = fresh.length > 0 ? fresh : isSame(now, old) ? own : now;
    if (field.is_repeated && !holdsPids(field)) {
      const kept = now.filter((entry) => !has(old, entry) || has(own, entry) || has(fresh, entry));
      values = [...kept, ...fresh.filter((entry) => !has(kept, entry))];
    } else if (field.kind === "message") {
      const inside = (side: Entry[]) => side[0]?.block ?? [];
      const block: Entry[] = merged(schema, field.message ?? 0, inside(now), inside(own), inside(old), inside(fresh));
      values = block.length + fresh.length > 0 ? [{ name: field.name, block }] : [];
    }
    const rivals = (schema[message] ?? []).filter((it) => it !== field && it.oneof && it.oneof === field.oneof);
    result = result.filter((entry) => values.length === 0 || !rivals.some((it) => it.name === entry.name));
    result = replaced(result, field.name, values);
  }
  return result;
}

export function withPresets(entries: Entry[], before: Applied, plugins: Entry[], known: Plugin[]): [Entry[], Applied] {
  const present = named(entries, PLUGINS);
  const ownOf = (name: string) => find(find(before.plugins, name) ? before.own : present, name);
  const kept = present.flatMap((plugin) => {
    const name = pluginName(plugin);
    const [own, old, fresh] = [ownOf(name), find(before.plugins, name), find(plugins, name)];
    if (!own && !fresh) return [];
    const schema = known.find((it) => it.name === name)?.schema ?? [];
    const config = merged(schema, 0, configOf(plugin), configOf(own), configOf(old), configOf(fresh));
    return [isSame(config, configOf(plugin)) ? plugin : withConfig(plugin, config)];
  });
  const added = plugins.filter((plugin) => !find(present, pluginName(plugin)));
  const own = plugins.flatMap((plugin) => ownOf(pluginName(plugin)) ?? []);
  return [replaced(entries, PLUGINS, [...kept, ...added]), { plugins, own }];
}

/** Only where a message names processes or probes already. One that cannot hold the new ones is left as it is, and is noted. */
function aimed(schema: Schema, message: number, entries: Entry[], aim: Aim, onMiss: () => void): Entry[] {
  const fields = schema[message] ?? [];
  const inside = entries.map((entry) => {
    const field = fields.find((it) => it.name === entry.name);
    return entry.block && field
      ? { ...entry, block: aimed(schema, field.message ?? 0, entry.block, aim, onMiss) }
      : entry;
  });
  const isSet = (field: Field) => named(entries, field.name).length > 0;
  const set = fields.filter((it) => isSet(it) && holdsTarget(it));
  const others = inside.filter((entry) => !set.some((it) => it.name === entry.name));
  const [text, pids, hasProbes] = [aim.group ?? aim.app, aim.pids, named(entries, PROBES).length > 0];
  if ((set.length === 0 && !hasProbes) || (text === undefined && pids.length === 0)) return others;
  const holdsThese = (it: Field) => holdsPids(it) && (it.is_repeated || pids.length === 1);
  const fits = aim.group !== undefined ? holdsGroup : aim.app !== undefined ? holdsName : holdsThese;
  const name = [...set, ...fields.filter((it) => it.is_repeated), ...fields].find(fits)?.name;
  // Probes follow the capture's own target, which can be a group.
  if (name === undefined && hasProbes) return others;
  if (name === undefined) onMiss();
  const values = text === undefined ? pids.map((pid) => ({ word: String(pid) })) : [{ text }];
  return name === undefined ? inside : [...others, ...values.map((value) => ({ name, ...value }))];
}

/** With the names of the plugins that still have their earlier target. */
export function withAim(entries: Entry[], aim: Aim, known: Plugin[]): [Entry[], string[]] {
  const missed = new Set<string>();
  const plugins = named(entries, PLUGINS).map((plugin) => {
    const name = pluginName(plugin);
    const schema = known.find((it) => it.name === name)?.schema ?? [];
    const config = aimed(schema, 0, configOf(plugin), aim, () => missed.add(name));
    return isSame(config, configOf(plugin)) ? plugin : withConfig(plugin, config);
  });
  return [replaced(entries, PLUGINS, plugins), [...missed]];
}
