// Chooses the processes that are shown, one by one or by their container or service.
import { useState } from "preact/hooks";
import { Button, Cut, Icon, TextInput } from "../shared";
import { type Store, useStore } from "./store";
import { plural, shortName } from "./text";

const MOST_LISTED = 200;

interface Choice {
  name: string;
  note: string;
  pids: number[];
  isMember?: boolean;
}

/** In the order of the lanes, with each service above its processes. */
function choicesOf({ outline }: Store, text: string): Choice[] {
  const services = new Map<unknown, Choice[]>();
  for (const group of outline.groups) {
    const { name, pid, service } = group;
    if (pid === undefined || !`${name} ${pid} ${service ?? ""}`.toLowerCase().includes(text)) continue;
    const choice = { name: shortName(name), note: String(pid), pids: [pid], isMember: service !== undefined };
    if (!services.get(service ?? group)?.push(choice)) services.set(service ?? group, [choice]);
  }
  return [...services].flatMap(([name, members]) => {
    const [pids, note] = [members.flatMap(({ pids }) => pids), plural(members.length, "process", "processes")];
    return typeof name === "string" ? [{ name, note, pids }, ...members] : members;
  });
}

export function ProcessFilter({ store }: { store: Store }) {
  const { only } = useStore(store, "only");
  const [text, setText] = useState("");
  const listed = choicesOf(store, text.trim().toLowerCase());
  const row = ({ name, note, pids, isMember }: Choice, index: number) => {
    const [isOn, others] = [pids.every((pid) => only.includes(pid)), only.filter((pid) => !pids.includes(pid))];
    return (
      <label key={index} class={isMember ? "member" : ""}>
        <input
          type="checkbox"
          checked={isOn}
          onChange={() => store.update({ only: others.concat(isOn ? [] : pids) })}
        />
        <Cut name={name} />
        <span class="lane-note">{note}</span>
      </label>
    );
  };
  if (store.outline.groups.filter(({ pid }) => pid !== undefined).length < 2) return null;
  return (
    <>
      <Button popovertarget="processes" class={only.length > 0 ? "active" : ""}>
        <Icon path="M2.5 4h11M4.5 8h7M6.5 12h3" />
        {only.length > 0 ? plural(only.length, "process", "processes") : "All processes"}
      </Button>
      <div id="processes" class="popover processes" popover="auto">
        <div class="processes-bar">
          <TextInput label="Name, pid or service" value={text} onValue={setText} />
          <Button disabled={only.length === 0} onClick={() => store.update({ only: [] })}>
            Show all
          </Button>
        </div>
        <div class="processes-list">
          {listed.slice(0, MOST_LISTED).map(row)}
          {listed.length > MOST_LISTED && <p class="muted">Type to find the other {listed.length - MOST_LISTED}.</p>}
          {listed.length === 0 && <p class="muted">No process matches.</p>}
        </div>
      </div>
    </>
  );
}
