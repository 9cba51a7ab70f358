import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Icon } from "../shared";
import { ICONS, onEnter } from "./parts";

export function Chip({ label, onRemove }: { label: string; onRemove: () => void }) {
  return (
    <span class="ct-chip">
      <span>{label || '""'}</span>
      <button type="button" aria-label={`Remove ${label}`} onClick={onRemove}>
        <Icon path={ICONS.close} size={10} />
      </button>
    </span>
  );
}

interface Props {
  label: string;
  values: string[];
  onChange: (values: string[]) => void;
  id?: string;
  placeholder?: string;
  /** Values are chosen from these, and not typed. */
  choices?: string[];
  /** What stands between values that are typed or pasted together. */
  separator?: RegExp;
  children?: ComponentChildren;
}

/** A list of short values. What is typed joins it at Enter, or when the focus leaves. */
export function Chips({ label, values, onChange, id, placeholder = "Add", choices, separator, children }: Props) {
  const [typed, setTyped] = useState("");
  const add = () => {
    const added = (separator ? typed.split(separator) : [typed]).map((value) => value.trim()).filter(Boolean);
    setTyped("");
    if (added.length > 0) onChange([...values, ...added]);
  };
  return (
    <div class="ct-chips">
      {values.map((value, index) => (
        <Chip key={index} label={value} onRemove={() => onChange(values.toSpliced(index, 1))} />
      ))}
      {choices ? (
        <select
          id={id}
          aria-label={label}
          value=""
          onChange={(event) => onChange([...values, event.currentTarget.value])}
        >
          <option value="">{placeholder}…</option>
          {choices
            .filter((choice) => !values.includes(choice))
            .map((choice) => (
              <option key={choice}>{choice}</option>
            ))}
        </select>
      ) : (
        <input
          id={id}
          type="text"
          aria-label={label}
          placeholder={`${placeholder}…`}
          spellcheck={false}
          autocomplete="off"
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
          onKeyDown={onEnter(add)}
          onBlur={add}
        />
      )}
      {children}
    </div>
  );
}
