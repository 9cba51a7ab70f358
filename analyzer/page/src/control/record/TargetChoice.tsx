import { useState } from "preact/hooks";
import { Button, Icon, TextInput } from "../../shared";
import { Chip } from "../Chips";
import { ProcessPicker } from "../ProcessTable";
import { ICONS } from "../parts";
import type { Process } from "../types";
import { isNamed, type Target } from "./target";

const KINDS = [
  ["system", "Whole system"],
  ["processes", "Chosen processes"],
  ["app", "By name", "The name of a program that runs, or is about to"],
  ["unit", "Service", "A systemd unit or slice, such as postgresql"],
  ["container", "Container", "The start of its id"],
  ["cgroup", "Cgroup", "Its path, as in /proc/PID/cgroup"],
] as const;

interface Props {
  device: string;
  target: Target;
  onChange: (target: Target) => void;
}

export function TargetChoice({ device, target, onChange }: Props) {
  const [isPicking, setPicking] = useState(false);
  const without = (pid: number) => target.processes.filter((process) => process.pid !== pid);
  const pick = ({ pid, name }: Process) => onChange({ ...target, processes: [...without(pid), { pid, name }] });
  const choose = (kind: Target["kind"]) => {
    onChange({ ...target, kind });
    setPicking(kind === "processes" && target.processes.length === 0);
  };
  const chip = ({ pid, name }: Target["processes"][number]) => (
    <Chip
      key={pid}
      label={`${name.split("/").at(-1)} ${pid}`.trim()}
      onRemove={() => onChange({ ...target, processes: without(pid) })}
    />
  );
  return (
    <div class="ct-row ct-wrap">
      <div class="ct-segments">
        {KINDS.map(([kind, label]) => (
          <button key={kind} type="button" aria-pressed={kind === target.kind} onClick={() => choose(kind)}>
            {label}
          </button>
        ))}
      </div>
      {target.kind === "processes" && (
        <>
          {target.processes.map(chip)}
          <Button onClick={() => setPicking(true)}>
            <Icon path={ICONS.add} size={12} /> Pick
          </Button>
          <label class="ct-row">
            <input
              type="checkbox"
              checked={target.withChildren}
              onChange={() => onChange({ ...target, withChildren: !target.withChildren })}
            />
            With their present children
          </label>
        </>
      )}
      {isNamed(target) && (
        <TextInput
          class="ct-target"
          label="Name of the target"
          placeholder={KINDS.find(([kind]) => kind === target.kind)?.[2]}
          value={target.name}
          onValue={(name) => onChange({ ...target, name })}
        />
      )}
      {isPicking && <ProcessPicker device={device} onPick={pick} onClose={() => setPicking(false)} />}
    </div>
  );
}
