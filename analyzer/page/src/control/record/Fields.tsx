// A form for any protobuf message.
import { createContext } from "preact";
import { useContext, useId, useState } from "preact/hooks";
import { Button, Icon, TextInput } from "../../shared";
import type { Entry, Field, Schema } from "../api";
import { Chips } from "../Chips";
import { ProcessPicker } from "../ProcessTable";
import { ICONS, IconButton } from "../parts";
import { named, replaced, scalarOf } from "./entries";
import { holdsPids } from "./merge";

/** The address of the device whose processes a pid is picked from. */
export const DeviceContext = createContext("");

/** How the built-in plugins mark the fields that they accept only for the sake of OpenHarmony's configs. */
const NO_EFFECT = "No effect.";
const NUMBER = /^(-?(0x[\da-f]+|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?f?|inf)|nan|)$/i;

interface FieldsProps {
  schema: Schema;
  message?: number;
  entries: Entry[];
  onChange: (entries: Entry[]) => void;
}

export function Fields({ schema, message = 0, entries, onChange }: FieldsProps) {
  const fields = schema[message] ?? [];
  const rivalsOf = (field: Field) => fields.filter((it) => it !== field && field.oneof && it.oneof === field.oneof);
  const change = (field: Field, values: Entry[]) => {
    const rivals = rivalsOf(field);
    const others = entries.filter((entry) => values.length === 0 || !rivals.some((it) => it.name === entry.name));
    onChange(replaced(others, field.name, values));
  };
  return (
    <>
      {fields
        .filter((field) => field.help !== NO_EFFECT || named(entries, field.name).length > 0)
        .map((field) => (
          <Row
            key={field.name}
            schema={schema}
            field={field}
            rivals={rivalsOf(field)}
            values={named(entries, field.name)}
            onChange={(values) => change(field, values)}
          />
        ))}
    </>
  );
}

interface RowProps {
  schema: Schema;
  field: Field;
  /** The other fields of its oneof. */
  rivals: Field[];
  values: Entry[];
  onChange: (values: Entry[]) => void;
}

function Row({ schema, field, rivals, values, onChange }: RowProps) {
  const id = useId();
  const { name, help, kind, is_repeated } = field;
  const block = (entry: Entry, index: number) => (
    <fieldset key={index} class="ct-block" aria-label={is_repeated ? `${name} ${index + 1}` : name}>
      <div class="ct-grow">
        <Fields
          schema={schema}
          message={field.message ?? 0}
          entries={entry.block ?? []}
          onChange={(inside) => onChange(values.with(index, { name, block: inside }))}
        />
      </div>
      <IconButton icon="close" label={`Remove this ${name}`} onClick={() => onChange(values.toSpliced(index, 1))} />
    </fieldset>
  );
  const addBlock = (is_repeated || values.length === 0) && (
    <Button aria-label={`Add ${name}`} onClick={() => onChange([...values, { name, block: [] }])}>
      <Icon path={ICONS.add} size={12} /> {is_repeated ? "Add" : "Set"}
    </Button>
  );
  return (
    <div class="ct-field">
      <div>
        <label class="mono" for={id}>
          {name}
        </label>
        <div class="muted">{help}</div>
        {rivals.length > 0 && <div class="muted">Replaces {rivals.map((rival) => rival.name).join(", ")}.</div>}
      </div>
      <div class="ct-row">
        {kind === "message" ? addBlock : <Scalars id={id} field={field} values={values} onChange={onChange} />}
      </div>
      {kind === "message" && values.map(block)}
    </div>
  );
}

function Scalars({ id, field, values, onChange }: Omit<RowProps, "schema" | "rivals"> & { id: string }) {
  const device = useContext(DeviceContext);
  const [isPicking, setPicking] = useState(false);
  const { name, kind, is_repeated, is_optional } = field;
  const texts = values.map(scalarOf);
  const isText = kind === "string";
  // An unchanged value keeps its entry, since bytes that are not text are held as a quoted word.
  const entryOf = (text: string) => values[texts.indexOf(text)] ?? (isText ? { name, text } : { name, word: text });
  const setAll = (all: string[]) => onChange(all.map(entryOf));
  const set = (text: string) => setAll(text === "" ? [] : [text]);
  const choices = kind === "bool" ? ["true", "false"] : kind === "enum" ? field.choices : undefined;
  const text = texts[0] ?? "";

  const pick = (pid: string) => (is_repeated ? setAll([...new Set([...texts, pid])]) : set(pid));
  const picker = holdsPids(field) && (
    <>
      <Button aria-label={`Pick ${name}`} onClick={() => setPicking(true)}>
        Pick
      </Button>
      {isPicking && (
        <ProcessPicker device={device} onPick={({ pid }) => pick(String(pid))} onClose={() => setPicking(false)} />
      )}
    </>
  );
  if (is_repeated) {
    return (
      <>
        <Chips
          id={id}
          label={name}
          values={texts}
          choices={kind === "enum" ? choices : undefined}
          separator={isText ? undefined : /[\s,;]+/}
          onChange={setAll}
        />
        {picker}
      </>
    );
  } else if (kind === "bool" && !is_optional) {
    return (
      <input id={id} type="checkbox" checked={text === "true"} onChange={() => set(text === "true" ? "" : "true")} />
    );
  } else if (choices) {
    // Without `optional`, an unset enum is its first value.
    const [unset, ...others] = is_optional ? ["Not set", ...choices] : choices;
    return (
      <select id={id} class="input ct-grow" value={text} onChange={(event) => set(event.currentTarget.value)}>
        <option value="">{unset}</option>
        {[...new Set([...others, text])].filter(Boolean).map((choice) => (
          <option key={choice}>{choice}</option>
        ))}
      </select>
    );
  }
  const look = isText ? "ct-grow" : `ct-number ${NUMBER.test(text) ? "" : "invalid"}`;
  return (
    <>
      <TextInput
        id={id}
        class={`mono ${look}`}
        label={name}
        placeholder=""
        value={text}
        onValue={(typed) => set(isText ? typed : typed.trim())}
      />
      {picker}
    </>
  );
}
