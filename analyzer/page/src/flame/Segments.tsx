interface SegmentsProps<Id extends string> {
  choices: readonly { id: Id; label: string; title?: string }[];
  active: Id;
  onSelect: (id: Id) => void;
}

/** A row of buttons, of which one is down. */
export function Segments<Id extends string>({ choices, active, onSelect }: SegmentsProps<Id>) {
  return (
    <div class="segments">
      {choices.map(({ id, label, title }) => (
        <button key={id} type="button" title={title} aria-pressed={id === active} onClick={() => onSelect(id)}>
          {label}
        </button>
      ))}
    </div>
  );
}
