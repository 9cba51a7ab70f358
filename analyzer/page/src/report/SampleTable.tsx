import { useMemo, useRef } from "preact/hooks";
import { fileName, nameTest, Segments } from "../flame";
import { type Column, Cut, formatCount, Table, TextInput } from "../shared";
import { changeAddress, useAddress, useChoice, useKeptScroll } from "../shared/address";
import { at, countTitle, type Selection, type Stack, scopeOf } from "./model";
import { FunctionLink, libraryColumn, weightColumn } from "./parts";
import { type Group, sumBy } from "./sums";

const KEYS = [
  { id: "function", label: "By function" },
  { id: "thread", label: "By thread and function" },
  { id: "line", label: "By line" },
  { id: "library", label: "By library" },
] as const;
type Key = (typeof KEYS)[number]["id"];

function groupsOf(stacks: readonly Stack[], key: Key): Group[] {
  if (key === "thread") {
    const threads = new Map<string, Stack[]>();
    for (const stack of stacks) {
      const scope = scopeOf.thread(stack.thread);
      if (!threads.get(scope)?.push(stack)) threads.set(scope, [stack]);
    }
    return [...threads.values()].flatMap((own) => groupsOf(own, "function"));
  }
  const sums = sumBy<unknown>(stacks, ({ func, line }) =>
    key === "function" ? func : key === "library" ? func.library : `${func.id} ${line}`,
  );
  return [...sums.values()];
}

function textColumns({ model }: Selection, key: Key): Column<Group>[] {
  if (key === "library") {
    const render = ({ site }: Group) => (
      <span class="name">
        <Cut name={site.func.library} />
      </span>
    );
    return [{ title: "Library", value: ({ site }) => site.func.library, render }];
  }
  const text = (title: string, value: (row: Group) => string): Column<Group> => ({
    title,
    value,
    render: (row) => (
      <span class="short">
        <Cut name={value(row)} />
      </span>
    ),
  });
  const process = text("Process", ({ thread }) => `${thread.process} ${thread.pid}`);
  const thread = text("Thread", ({ thread }) => `${thread.name} ${thread.tid}`);
  const line = text("Line", ({ site: { line } }) =>
    line ? `${fileName(at(model.data.files, line[0]))}:${line[1]}` : "",
  );
  return [
    { title: "Function", value: ({ site }) => site.func.name, render: ({ site }) => <FunctionLink func={site.func} /> },
    ...(key === "line" ? [line] : []),
    libraryColumn(({ site }) => site.func.library),
    ...(key === "thread" ? [{ ...process, isMinor: true }, thread] : []),
  ];
}

export function SampleTable({ selection }: { selection: Selection }) {
  const [[key], [query, onQuery]] = [useChoice("by", KEYS, "function"), useAddress("filter")];
  const [order, setOrder] = useAddress("sort");
  const scroller = useRef<HTMLDivElement>(null);
  useKeptScroll("scrolled", scroller);
  const groups = useMemo(() => groupsOf(selection.stacks, key).sort((a, b) => b.total - a.total), [selection, key]);
  const columns = useMemo<Column<Group>[]>(
    () => [
      weightColumn("Self", (row: Group) => row.self, selection, selection.total),
      {
        ...weightColumn("Total", (row: Group) => row.total, selection, selection.total),
        isMinor: ["line", "thread"].includes(key),
      },
      {
        title: countTitle(selection.measure),
        value: (row) => row.count,
        render: (row) => formatCount(row.count),
        numeric: true,
        isMinor: true,
      },
      ...textColumns(selection, key),
    ],
    [selection, key],
  );
  const { test, problem } = useMemo(() => nameTest(query), [query]);
  const sorted = columns.findIndex(({ title }) => title === order.replace(/^-/, ""));
  const sort = { column: Math.max(sorted, 0), descending: sorted < 0 || order.startsWith("-") };
  const rows = useMemo(() => {
    const texts = columns.filter((column) => !column.numeric);
    if (!test) return groups;
    return groups.filter((row) => test(row.site.func.library) || texts.some(({ value }) => test(String(value(row)))));
  }, [groups, columns, test]);

  return (
    <div class="page filling">
      <div class="bar">
        <Segments choices={KEYS} active={key} onSelect={(by) => changeAddress({ by, sort: "" }, true)} />
        <TextInput label="Filter rows" value={query} isInvalid={!!problem} onValue={onQuery} />
        <span class="muted" role="status">
          {problem && `${problem}. `}
          {rows !== groups && `${formatCount(rows.length)} of `}
          {formatCount(groups.length)} {groups.length === 1 ? "row" : "rows"}
        </span>
      </div>
      <div ref={scroller} class="scrolling weights">
        <Table
          key={key}
          columns={columns}
          rows={rows}
          sort={sort}
          onSort={({ column, descending }) => setOrder((descending ? "-" : "") + columns[column]?.title)}
          empty="No row matches."
        />
      </div>
    </div>
  );
}
