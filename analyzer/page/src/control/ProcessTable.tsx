import { useState } from "preact/hooks";
import { Button, type Column, Cut, formatBytes, formatCount, Table, TextInput } from "../shared";
import { usePolled } from "./hooks";
import { Dialog, Failure, Waiting } from "./parts";
import type { Process } from "./types";

interface Props {
  device: string;
  /** On each row's button. */
  verb: string;
  onPick: (process: Process) => void;
}

const KTHREADD = 2;

function isOfKernel({ pid, parent, resident_bytes }: Process): boolean {
  return (pid === KTHREADD || parent === KTHREADD) && resident_bytes === 0;
}

export function ProcessTable({ device, verb, onPick }: Props) {
  const processes = usePolled<Process[]>("processes", { query: { device } });
  const [filter, setFilter] = useState("");
  const [showsKernel, setShowsKernel] = useState(false);
  const words = filter.toLowerCase().split(/\s+/);
  const matches = (row: Process) => words.every((word) => `${row.pid} ${row.name}`.toLowerCase().includes(word));
  const rows = processes.data?.filter((row) => matches(row) && (showsKernel || !isOfKernel(row)));

  const columns: Column<Process>[] = [
    { title: "Process", value: (row) => row.name, render: (row) => <Cut name={row.name} /> },
    { title: "PID", value: (row) => row.pid, numeric: true },
    {
      title: "User",
      value: (row) => row.uid,
      render: (row) => (row.uid === 0 ? "root" : row.uid),
      numeric: true,
      isMinor: true,
    },
    { title: "Threads", value: (row) => row.threads, numeric: true, isMinor: true },
    { title: "CPU", value: (row) => row.cpu_percent, render: (row) => `${row.cpu_percent.toFixed(1)}%`, numeric: true },
    {
      title: "CPU time",
      value: (row) => row.cpu_ms,
      render: (row) => `${formatCount(Math.round(row.cpu_ms / 1000))} s`,
      numeric: true,
      isMinor: true,
    },
    {
      title: "Memory",
      value: (row) => row.resident_bytes,
      render: (row) => formatBytes(row.resident_bytes),
      numeric: true,
    },
    { title: "", value: () => null, render: () => <span class="ct-pick">{verb}</span>, numeric: true, isMinor: true },
  ];
  return (
    <section class="ct-section ct-processes" aria-label="Processes">
      <div class="ct-row ct-wrap ct-section-head">
        <TextInput class="ct-filter" label="Filter by name or pid" value={filter} onValue={setFilter} />
        <label class="ct-row ct-grow">
          <input type="checkbox" checked={showsKernel} onChange={() => setShowsKernel(!showsKernel)} /> Kernel threads
        </label>
        {rows && <span class="muted">{formatCount(rows.length)} shown</span>}
        <Button disabled={processes.isLoading} onClick={processes.refresh}>
          Refresh
        </Button>
      </div>
      <Failure error={processes.error} />
      <div class="ct-card">
        {rows ? (
          <Table
            columns={columns}
            rows={rows}
            sort={{ column: 4, descending: true }}
            onRowClick={onPick}
            empty="No process matches."
          />
        ) : (
          processes.isLoading && <Waiting>Reading the processes…</Waiting>
        )}
      </div>
    </section>
  );
}

export function ProcessPicker({ device, onPick, onClose }: Omit<Props, "verb"> & { onClose: () => void }) {
  const pick = (process: Process) => {
    onClose();
    onPick(process);
  };
  return (
    <Dialog title="Pick a process" isWide onClose={onClose}>
      <ProcessTable device={device} verb="Pick" onPick={pick} />
    </Dialog>
  );
}
