// Long names, cut so that what tells them apart stays: a method, a path's end, a thread's number.

type Parts = [before: string, key: string, after: string];

/** Of a C++ or Rust name: where its last scope ends, and where the word after that does. */
function methodOf(name: string): [number, number] | undefined {
  let [depth, start, end] = [0, -1, -1];
  for (const { 0: token, index } of name.matchAll(
    /::operator(\(\))?[^(]*|\(anonymous namespace\)|::\{|::|->|[<>()]/g,
  )) {
    if (token.startsWith("::operator")) {
      if (depth === 0) return [index, index + token.length];
    } else if (token === "::" && depth === 0) {
      [start, end] = [index, -1];
    } else if (token === "<" || token === "(") {
      if (depth++ === 0 && end < 0) end = index;
      if (depth === 1 && token === "(" && start >= 0) break;
    } else if (token === ">" || token === ")") {
      depth = Math.max(depth - 1, 0);
    }
  }
  return start < 0 ? undefined : [start, end < 0 ? name.length : end];
}

function partsOf(name: string): Parts {
  const [start, end] = methodOf(name) ?? [];
  if (start !== undefined) return [name.slice(0, start), name.slice(start, end), name.slice(end)];
  const inPath = /^(\.{0,2}\/\S*)(\/[^/\s]+)(.*)$/s;
  const inPackage = /^([\w$]+(?:\.[\w$]+)+)(\.[a-z<][\w$>]{2,})(.*)$/is;
  const numbered = /^(.{4,}?)([\s#:_-]?\(?\d{1,10}\)?)()$/s;
  const found = name.length > 1000 ? null : (inPath.exec(name) ?? inPackage.exec(name) ?? numbered.exec(name));
  return found ? (found.slice(1) as Parts) : ["", name, ""];
}

/** For a canvas: at most `room` characters. */
export function shortened(name: string, room: number): string {
  if (name.length <= room) return name;
  const [before, key, after] = partsOf(name);
  const [tail, isNumber] = [after && "…", !/[a-z]/i.test(key)];
  const spare = room - key.length - tail.length - 1;
  if (before.length + key.length < room) return `${name.slice(0, room - 1)}…`;
  // A part of a number would pass for another.
  if (before && isNumber && spare < 3) return `${before.slice(0, room - 1)}…`;
  if (spare >= 0) return `${before.slice(0, spare)}…${key}${tail}`;
  const word = before ? key.replace(/^(::|[/.])/, "") : key;
  return word.length <= room ? word : `${word.slice(0, room - 1)}…`;
}

/** For the document, where the whole name is still there to be found and copied. */
export function Cut({ name }: { name: string }) {
  const [before, key, after] = partsOf(name);
  return (
    <span class="cut" title={name}>
      {before && <span class="cut-before">{before}</span>}
      <span class="cut-key">{key}</span>
      {after && <span class="cut-after">{after}</span>}
    </span>
  );
}
