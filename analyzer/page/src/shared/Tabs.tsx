import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";

interface TabsProps<Id extends string> {
  tabs: readonly { id: Id; label: ComponentChildren }[];
  active: Id;
  onSelect: (id: Id) => void;
}

/** A row of tabs. The caller shows the active one's content. */
export function Tabs<Id extends string>({ tabs, active, onSelect }: TabsProps<Id>) {
  const row = useRef<HTMLDivElement>(null);
  useEffect(() => {
    row.current?.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [active]);
  return (
    <div class="tabs" role="tablist" ref={row}>
      {tabs.map(({ id, label }) => (
        <button key={id} type="button" role="tab" aria-selected={id === active} onClick={() => onSelect(id)}>
          {label}
        </button>
      ))}
    </div>
  );
}
