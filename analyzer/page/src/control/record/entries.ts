// A config as a tree of entries: reading it, changing it, and writing it as text.
import type { Entry } from "../api";

const WIDTH = 64;
/** A name, a number, or a string that the server has quoted. Anything else is quoted, and the parser objects to it. */
const ONE_TOKEN = /^(-?[\w.]+([+-]\d+)?|"([^"\\\n]|\\.)*")$/;

export const PLUGINS = "plugin_configs";
export const SESSION = "session_config";

export function named(entries: Entry[], name: string): Entry[] {
  return entries.filter((entry) => entry.name === name);
}

export function isSame(one?: Entry | Entry[], other?: Entry | Entry[]): boolean {
  const keys = ["name", "word", "text", "block"];
  return JSON.stringify(one, keys) === JSON.stringify(other, keys);
}

export function blockOf(entries: Entry[], name: string): Entry[] {
  return named(entries, name)[0]?.block ?? [];
}

export function scalarOf(entry?: Entry): string {
  return entry?.word ?? entry?.text ?? "";
}

/** Puts `values` where the entries of this name were, or else at the end. */
export function replaced(entries: Entry[], name: string, values: Entry[]): Entry[] {
  const at = entries.findIndex((entry) => entry.name === name);
  const others = entries.filter((entry) => entry.name !== name);
  return others.toSpliced(at < 0 ? others.length : at, 0, ...values);
}

export function withSession(entries: Entry[], block: Entry[]): Entry[] {
  return replaced(entries, SESSION, [{ name: SESSION, block }]);
}

export function pluginName(entry: Entry): string {
  return scalarOf(named(entry.block ?? [], "plugin_name")[0]);
}

export function pluginEntry(name: string): Entry {
  return {
    name: PLUGINS,
    block: [
      { name: "plugin_name", text: name },
      { name: "config_data", block: [] },
    ],
  };
}

function quoted(text: string): string {
  const escaped = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  // Characters that cannot be seen, or that the parser would take for a damaged file's.
  return `"${text.replace(/["\\]/g, "\\$&").replace(/[\p{Cc}\u00a0\u200b\u2028-\u202e\u2066-\u2069\ufeff\ufffd]/gu, escaped)}"`;
}

function literal({ word, text }: Entry): string {
  return word !== undefined && ONE_TOKEN.test(word) ? word : quoted(word ?? text ?? "");
}

function listLines(name: string, values: string[]): string[] {
  const line = `${name}: ${values.length === 1 ? values[0] : `[${values.join(", ")}]`}`;
  if (values.length === 1 || line.length <= WIDTH) return [line];
  const rows: string[] = [];
  for (const [index, value] of values.entries()) {
    const item = index < values.length - 1 ? `${value},` : value;
    const last = rows.at(-1);
    if (last !== undefined && last.length + item.length < WIDTH - 6) rows[rows.length - 1] = `${last} ${item}`;
    else rows.push(`  ${item}`);
  }
  return [`${name}: [`, ...rows, "]"];
}

function linesOf(entries: Entry[]): string[] {
  return entries.flatMap(({ name, block }, index) => {
    if (block) {
      const inside = linesOf(block).map((line) => `  ${line}`);
      return inside.length > 0 ? [`${name} {`, ...inside, "}"] : [`${name} {}`];
    }
    return entries[index - 1]?.name === name ? [] : listLines(name, named(entries, name).map(literal));
  });
}

export function toText(entries: Entry[]): string {
  return linesOf(entries)
    .map((line) => `${line}\n`)
    .join("");
}
