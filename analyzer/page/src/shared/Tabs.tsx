import type { ComponentChildren } from "preact";

interface TabsProps<Id extends string> {
  tabs: readonly { id: Id; label: ComponentChildren }[];
  active: Id;
  onSelect: (id: Id) => void;
}

/** A row of tabs. The caller shows the active one's content. */
export function Tabs<Id extends string>({ tabs, active, onSelect }: TabsProps<Id>) {
  return (
    <div class="tabs" role="tablist">
      {tabs.map(({ id, label }) => (
        <button key={id} type="button" role="tab" aria-selected={id === active} onClick={() => onSelect(id)}>
          {label}
        </button>
      ))}
    </div>
  );
}
