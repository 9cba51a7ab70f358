// The control page: `#/TAB`, for the device that is chosen in its header.
import "./control.css";
import { Tabs, ThemeToggle } from "../shared";
import { control } from "./api";
import { CapturesTab } from "./captures/CapturesTab";
import { DevicesTab, LOCAL } from "./DevicesTab";
import { usePolled, useStored } from "./hooks";
import { ProcessTable } from "./ProcessTable";
import { Badge, Failure, Waiting } from "./parts";
import { PluginsTab } from "./plugins/PluginsTab";
import { useDraft } from "./record/draft";
import { RecordTab } from "./record/RecordTab";
import type { CaptureList, Daemon, Device, PluginList } from "./types";

const TABS = ["record", "captures", "processes", "plugins", "devices"] as const;
type Tab = (typeof TABS)[number];

function show(tab: Tab): void {
  location.hash = `#/${tab}`;
}

export function ControlPage() {
  const tab = TABS.find((each) => location.hash === `#/${each}`) ?? "record";
  const [device, updateDevice] = useStored("device", "");
  const devices = usePolled<Device[]>("devices");
  const daemon = usePolled<Daemon>("daemon", { query: { device } });
  const isConnected = daemon.data !== undefined && !daemon.isLoading;
  const plugins = usePolled<PluginList>("plugins", { query: { device }, isPaused: !isConnected });
  const captures = usePolled<CaptureList>("captures", { everyMs: tab === "captures" ? 1000 : 3000 });
  const draft = useDraft(device, plugins.data);

  const known = [LOCAL, ...(devices.data ?? [])];
  const nameOf = (address: string) => known.find((each) => each.address === address)?.name ?? address;
  const choose = (address: string) => {
    if (address !== device) draft.forgetProcesses();
    updateDevice(() => address);
  };
  const reconnect = () => control("DELETE", "daemon", { query: { device } }).then(daemon.refresh, daemon.refresh);
  const showCaptures = () => {
    captures.refresh();
    show("captures");
  };
  const thenRecord =
    <T,>(change: (value: T) => void) =>
    (value: T) => {
      change(value);
      show("record");
    };

  const content = () => {
    if (tab === "devices") {
      return <DevicesTab devices={devices} chosen={device} daemon={daemon} onChoose={choose} onReconnect={reconnect} />;
    } else if (tab === "captures") {
      const reachable = isConnected ? device : undefined;
      return <CapturesTab captures={captures} device={reachable} nameOf={nameOf} onReuse={thenRecord(draft.load)} />;
    } else if (daemon.error || plugins.error) {
      return <Failure error={daemon.error ?? plugins.error} onRetry={reconnect} />;
    } else if (!plugins.data) {
      return <Waiting>Connecting{device && ". If ssh needs a password, it asks in the terminal"}…</Waiting>;
    } else if (tab === "processes") {
      return <ProcessTable device={device} verb="Record" onPick={thenRecord(draft.aimAt)} />;
    } else if (tab === "plugins") {
      const onRecord = thenRecord(draft.addPlugin);
      return <PluginsTab device={device} list={plugins.data} onChange={plugins.refresh} onRecord={onRecord} />;
    }
    const recording = plugins.data.plugins.filter((plugin) => !plugin.is_unwinder);
    return <RecordTab device={device} plugins={recording} draft={draft} onStarted={showCaptures} />;
  };

  const running = captures.data?.running.length ?? 0;
  const label = (id: Tab) => (
    <>
      {id.replace(/^./, (letter) => letter.toUpperCase())}
      {id === "captures" && running > 0 && <Badge tone="danger">{running}</Badge>}
    </>
  );
  const status = daemon.error || captures.error ? "unreachable" : isConnected ? "connected" : "connecting";
  return (
    <div class="ct-page">
      <header class="ct-header">
        <h1>hiprofiler</h1>
        <Tabs tabs={TABS.map((id) => ({ id, label: label(id) }))} active={tab} onSelect={show} />
        <span class={`ct-dot ${status}`} role="img" aria-label={status} title={`The daemon is ${status}`} />
        <select
          class="input"
          aria-label="Device"
          value={device}
          onChange={(event) => choose(event.currentTarget.value)}
        >
          {[...new Set([...known.map((each) => each.address), device])].map((address) => (
            <option key={address} value={address}>
              {nameOf(address)}
            </option>
          ))}
        </select>
        <ThemeToggle />
      </header>
      <main class={`ct-main ${tab === "record" ? "wide" : ""}`}>{content()}</main>
    </div>
  );
}
