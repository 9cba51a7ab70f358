import { useState } from "preact/hooks";
import { Button, TextInput } from "../shared";
import { control } from "./api";
import { type Polled, useAction } from "./hooks";
import { Badge, Failure, IconButton, onEnter, Section } from "./parts";
import type { Daemon, Device } from "./types";

export const LOCAL: Device = { name: "This machine", address: "" };

interface Props {
  devices: Polled<Device[]>;
  chosen: string;
  daemon: Polled<Daemon>;
  onChoose: (address: string) => void;
  onReconnect: () => void;
}

function describe({ data, isLoading, error }: Polled<Daemon>): string {
  if (error) return "Not connected";
  if (!data || isLoading) return "Connecting…";
  const kind = data.is_private ? "No daemon is running, so the page uses a private one" : "The shared daemon";
  return `${kind}: version ${data.version}, pid ${data.pid}`;
}

export function DevicesTab({ devices, chosen, daemon, onChoose, onReconnect }: Props) {
  const [name, setName] = useState("");
  const [address, setAddress] = useState("");
  const [adding, removing] = [useAction(), useAction()];
  const add = () =>
    adding.run(async () => {
      const saved = await control<Device>("PUT", "devices", { body: { name, address } });
      setName("");
      setAddress("");
      devices.refresh();
      onChoose(saved.address);
    });
  const remove = (device: Device) =>
    removing.run(async () => {
      await control("DELETE", "devices", { query: { name: device.name } });
      if (device.address === chosen) onChoose(LOCAL.address);
      await control("DELETE", "daemon", { query: { device: device.address } }).catch(() => undefined);
      devices.refresh();
    });

  const row = (device: Device) => (
    <article key={device.name} class="ct-row ct-item" aria-label={device.name}>
      <div class="ct-grow">
        <div class="ct-row">
          <strong>{device.name}</strong>
          <span class="mono muted">{device.address}</span>
          {device.address === chosen && <Badge tone="accent">in use</Badge>}
        </div>
        {device.address === chosen && <div class="muted">{describe(daemon)}</div>}
      </div>
      {device.address === chosen ? (
        <Button onClick={onReconnect}>Reconnect</Button>
      ) : (
        <Button onClick={() => onChoose(device.address)}>Connect</Button>
      )}
      {device === LOCAL ? (
        <span class="ct-no-icon" />
      ) : (
        <IconButton icon="trash" label={`Forget ${device.name}`} onClick={() => remove(device)} />
      )}
    </article>
  );
  return (
    <>
      <Section title="Devices">
        <div class="ct-card">{[LOCAL, ...(devices.data ?? [])].map(row)}</div>
        <Failure error={devices.error} onRetry={devices.refresh} />
        <Failure error={removing.error ?? daemon.error} />
      </Section>
      <Section title="Add a device">
        <div class="ct-card ct-padded">
          <div class="ct-row">
            <TextInput
              class="ct-grow"
              label="Address"
              placeholder="user@host:port"
              value={address}
              onValue={setAddress}
              onKeyDown={onEnter(add)}
            />
            <TextInput
              label="Name"
              placeholder="Name (optional)"
              value={name}
              onValue={setName}
              onKeyDown={onEnter(add)}
            />
            <Button kind="primary" disabled={!address.trim() || adding.isBusy} onClick={add}>
              Add
            </Button>
          </div>
          <Failure error={adding.error} />
          <p class="muted">
            The page runs your own <code>ssh</code>, with your keys and <code>~/.ssh/config</code>. The device needs{" "}
            <code>hiprofilerd</code> on its PATH. Traces are written on this machine.
          </p>
        </div>
      </Section>
    </>
  );
}
