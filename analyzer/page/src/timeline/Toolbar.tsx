// The top of the page: the trace's name, search, the filter of processes and help.
import { Button, Icon, ThemeToggle } from "../shared";
import { hasControlPage } from "../shared/api";
import { SHORTCUTS } from "./keys";
import { ProcessFilter } from "./ProcessFilter";
import { Search } from "./Search";
import type { Store } from "./store";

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
