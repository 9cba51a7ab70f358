// The top of the page: the trace's name, search, the filter of processes and help.
import { useState } from "preact/hooks";
import { Button, Icon, TextInput, ThemeToggle } from "../shared";
import { hasControlPage } from "../shared/api";
import { SHORTCUTS } from "./keys";
import { Search } from "./Search";
import { type Store, useStore } from "./store";
import { plural, shortName } from "./text";

const MOST_LISTED = 200;

export function Toolbar({ store }: { store: Store }) {
  const { name, losses } = store.outline;
  return (
    <header class="toolbar">
      <div class="toolbar-side">
        <a class="brand" {...(hasControlPage() && { href: "#/", title: "Go to the control page" })}>
          <svg width="16" height="16" viewBox="0 0 16 16" aria-hidden="true">
            <rect x="1" y="2" width="14" height="3.4" rx="1" fill="#3b7bf0" />
            <rect x="3" y="6.3" width="9" height="3.4" rx="1" fill="#2fae7d" />
            <rect x="5" y="10.6" width="4.5" height="3.4" rx="1" fill="#f0883b" />
          </svg>
          hiprofiler
        </a>
        <h1>{name}</h1>
      </div>
      <Search store={store} />
      <div class="toolbar-side end">
        {losses > 0 && (
          <Button kind="danger" onClick={() => store.update({ tab: "receipts" })}>
            Some data was lost
          </Button>
        )}
        <ProcessFilter store={store} />
        <Button kind="quiet" popovertarget="help" aria-label="Keys and mouse" title="Keys and mouse">
          <Icon path="M2.5 4h11a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1h-11a1 1 0 0 1-1-1V5a1 1 0 0 1 1-1M4.5 6.6h.01M6.830 6.6h.01M9.170 6.6h.01M11.5 6.6h.01M5.5 9.400h5" />
        </Button>
        <dl id="help" class="popover shortcuts" popover="auto">
          {SHORTCUTS.map(([keys, effect]) => (
            <div key={keys}>
              <dt>
                {keys.split(" ").map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </dt>
              <dd>{effect}</dd>
            </div>
          ))}
        </dl>
        <ThemeToggle />
      </div>
    </header>
  );
}

function ProcessFilter({ store }: { store: Store }) {
  const { only } = useStore(store, "only");
  const [text, setText] = useState("");
  const processes = store.outline.groups.flatMap(({ name, pid }) => (pid === undefined ? [] : [{ name, pid }]));
  const listed = processes.filter(({ name, pid }) =>
    `${name} ${pid}`.toLowerCase().includes(text.trim().toLowerCase()),
  );
  const toggle = (pid: number) =>
    store.update({ only: only.includes(pid) ? only.filter((other) => other !== pid) : [...only, pid] });
  if (processes.length < 2) return null;
  return (
    <>
      <Button popovertarget="processes" class={only.length > 0 ? "active" : ""}>
        <Icon path="M2.5 4h11M4.5 8h7M6.5 12h3" />
        {only.length > 0 ? plural(only.length, "process", "processes") : "All processes"}
      </Button>
      <div id="processes" class="popover processes" popover="auto">
        <div class="processes-bar">
          <TextInput label="Name or pid" value={text} onValue={setText} />
          <Button disabled={only.length === 0} onClick={() => store.update({ only: [] })}>
            Show all
          </Button>
        </div>
        <div class="processes-list">
          {listed.slice(0, MOST_LISTED).map(({ name, pid }, index) => (
            <label key={index} title={name}>
              <input type="checkbox" checked={only.includes(pid)} onChange={() => toggle(pid)} />
              <span class="lane-name-text">{shortName(name)}</span>
              <span class="lane-note">{pid}</span>
            </label>
          ))}
          {listed.length > MOST_LISTED && <p class="muted">Type to find the other {listed.length - MOST_LISTED}.</p>}
          {listed.length === 0 && <p class="muted">No process matches.</p>}
        </div>
      </div>
    </>
  );
}
