// Makes a change of the entries in a config's text, and leaves all else as it was typed.
import type { Entry } from "../api";
import { isSame, named, pluginName, scalarOf, toText } from "./entries";

/** Only a text that the server could read comes here, so this need not find its errors. */
const TOKEN = /#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[-+\w.]+|[^\s\u200b\ufeff]/g;

interface Token {
  text: string;
  from: number;
  to: number;
}

/** One `name: value` in the text. */
interface Place {
  name: string;
  from: number;
  to: number;
  /** Its scalars, which are several in a list. */
  values: Token[];
  /** Its blocks, likewise. */
  blocks: Block[];
}

interface Block {
  from: number;
  /** Where its closing brace is. */
  to: number;
  places: Place[];
}

type Edit = [from: number, to: number, text: string];

function placesOf(text: string): Block {
  const all = [...text.matchAll(TOKEN)].map(({ 0: it, index }) => ({ text: it, from: index, to: index + it.length }));
  const tokens = all.filter((token) => !token.text.startsWith("#"));
  const end = { text: "", from: text.length, to: text.length };
  let at = 0;
  const peek = () => tokens[at] ?? end;
  const take = () => tokens[at++] ?? end;
  const takes = (...texts: string[]) => texts.includes(peek().text) && Boolean(take());
  const value = (place: Place) => {
    const first = take();
    if (["{", "<"].includes(first.text)) {
      place.blocks.push(block(first.to));
      place.to = take().to;
      return;
    }
    place.to = (first.text === "-" ? take() : first).to;
    while (/^["']/.test(first.text) && /^["']/.test(peek().text)) place.to = take().to;
    place.values.push({ ...first, to: place.to });
  };
  const block = (from: number): Block => {
    const places: Place[] = [];
    while (!["}", ">", ""].includes(peek().text)) {
      const first = take();
      const place: Place = { name: first.text, from: first.from, to: first.to, values: [], blocks: [] };
      while (place.name.startsWith("[") && !place.name.endsWith("]") && peek() !== end) place.name += take().text;
      takes(":");
      if (takes("[")) {
        while (!["]", ""].includes(peek().text)) if (!takes(",")) value(place);
        place.to = take().to;
      } else value(place);
      if ([",", ";"].includes(peek().text)) place.to = take().to;
      places.push(place);
    }
    return { from, to: peek().from, places };
  };
  return block(0);
}

/** What tells a block from its like when others come and go: a plugin's name, or the key of a map's entry. */
function keyOf(entry: Entry): string {
  return pluginName(entry) || scalarOf(named(entry.block ?? [], "key")[0]);
}

class Patch {
  readonly edits: Edit[] = [];

  constructor(private readonly text: string) {}

  block(block: Block, before: Entry[], after: Entry[]): void {
    for (const name of new Set([...before, ...after].map((entry) => entry.name))) {
      const [old, fresh] = [named(before, name), named(after, name)];
      if (!isSame(old, fresh)) this.field(block, name, old, fresh);
    }
  }

  private field(block: Block, name: string, old: Entry[], fresh: Entry[]): void {
    const places = block.places.filter((place) => place.name === name);
    const [blocks, values] = [places.flatMap((it) => it.blocks), places.flatMap((it) => it.values)];
    // The server leaves out what has its default value, and sorts a map.
    const isInStep = blocks.length + values.length === old.length && !old.some((it) => named(it.block ?? [], "key")[0]);
    const [only] = values;
    if (only && values.length === 1 && fresh.length === 1 && !fresh[0]?.block) {
      this.edits.push([only.from, only.to, toText(fresh).slice(name.length + 2, -1)]);
    } else if (
      blocks[0] &&
      blocks.length === 1 &&
      old.length <= 1 &&
      fresh.length === 1 &&
      this.isHeir(old[0], fresh[0])
    ) {
      this.block(blocks[0], old[0]?.block ?? [], fresh[0]?.block ?? []);
    } else if (isInStep && places.length === old.length && old.length > 0) {
      this.oneByOne(places, old, fresh);
    } else if (isInStep && blocks.length === fresh.length && blocks.length > 0) {
      for (const [at, inner] of blocks.entries()) this.block(inner, old[at]?.block ?? [], fresh[at]?.block ?? []);
    } else if (places[0] && fresh.length > 0) {
      this.edits.push([places[0].from, places[0].to, this.written(fresh, this.indentAt(places[0].from))]);
      for (const place of places.slice(1)) this.remove(place);
    } else if (fresh.length > 0) this.append(block, fresh);
    else for (const place of places) this.remove(place);
  }

  private isHeir(old?: Entry, fresh?: Entry): boolean {
    return Boolean(fresh?.block) && (!old || pluginName(old) === pluginName(fresh ?? old));
  }

  /** Each value has a place of its own. */
  private oneByOne(places: Place[], old: Entry[], fresh: Entry[]): void {
    const left = [...fresh];
    const claim = (test: (entry: Entry) => boolean) => {
      const at = left.findIndex(test);
      return at < 0 ? undefined : left.splice(at, 1)[0];
    };
    const unchanged = old.map((entry) => claim((it) => isSame(entry, it)));
    for (const [at, place] of places.entries()) {
      const [entry, inner] = [old[at], place.blocks[0]];
      if (unchanged[at] || !entry) continue;
      const heir = inner && claim((it) => keyOf(it) === keyOf(entry));
      if (inner && heir) this.block(inner, entry.block ?? [], heir.block ?? []);
      else this.remove(place);
    }
    const last = places.at(-1);
    if (last) for (const entry of left) this.insertAfter(last, [entry]);
  }

  private append(block: Block, entries: Entry[]): void {
    const last = block.places.at(-1);
    const indent = block.from === 0 ? "" : `${this.indentAt(block.from)}  `;
    if (last) this.insertAfter(last, entries);
    else {
      const from = this.text.slice(0, block.to).trimEnd().length;
      this.edits.push([
        from,
        block.to,
        `${from > 0 ? "\n" : ""}${indent}${this.written(entries, indent)}\n${indent.slice(2)}`,
      ]);
    }
  }

  /** Below the comment that ends its line, or beside it where the line goes on. */
  private insertAfter(place: Place, entries: Entry[]): void {
    const [rest, indent] = [this.restOfLine(place.to), this.indentAt(place.from)];
    const at = place.to + (rest?.length ?? 0);
    this.edits.push([at, at, `${rest === undefined ? " " : `\n${indent}`}${this.written(entries, indent)}`]);
  }

  private remove({ from, to }: Place): void {
    const start = from - this.indentAt(from).length;
    const isAlone =
      this.text[start - 1] === "\n" && !this.text.slice(start, from).trim() && this.restOfLine(to)?.trim() === "";
    this.edits.push([isAlone ? start - 1 : from, to, ""]);
  }

  /** Undefined if it has more than spaces and a comment. */
  private restOfLine(from: number): string | undefined {
    return /^[ \t]*(#.*)?(?=\r?\n|$)/.exec(this.text.slice(from))?.[0];
  }

  private indentAt(at: number): string {
    return /^[ \t]*/.exec(this.text.slice(this.text.lastIndexOf("\n", at - 1) + 1))?.[0] ?? "";
  }

  private written(entries: Entry[], indent: string): string {
    return toText(entries).trimEnd().replaceAll("\n", `\n${indent}`);
  }
}

/** `before` are the entries that `text` has. */
export function patched(text: string, before: Entry[], after: Entry[]): string {
  const patch = new Patch(text);
  patch.block(placesOf(text), before, after);
  let [result, done] = ["", 0];
  for (const [from, to, insert] of patch.edits.toSorted((one, other) => one[0] - other[0] || one[1] - other[1])) {
    result += text.slice(done, Math.max(from, done)) + insert;
    done = Math.max(to, done);
  }
  return result + text.slice(done);
}
