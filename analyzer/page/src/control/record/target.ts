// The processes that a capture is of, as the page holds them and as the server takes them.
import type { Aim } from "../types";

export const GROUPS = ["unit", "container", "cgroup"] as const;

export interface Target {
  /** A config that was opened has its own targets, until another is chosen. */
  kind: "config" | "system" | "processes" | "app" | (typeof GROUPS)[number];
  processes: { pid: number; name: string }[];
  /** Whether the descendants that they have already count too. */
  withChildren: boolean;
  /** Of the app or the group. */
  name: string;
}

export const WHOLE_SYSTEM: Target = { kind: "system", processes: [], withChildren: false, name: "" };

export function aimOf({ kind, processes, withChildren, name }: Target): Aim | undefined {
  const pids = processes.map((process) => process.pid);
  if (kind === "config") return undefined;
  if (kind === "system") return { pids: [] };
  if (kind === "processes") return withChildren ? { pids: [], group: `family:${pids}` } : { pids };
  return kind === "app" ? { pids: [], app: name.trim() } : { pids: [], group: `${kind}:${name.trim()}` };
}

export function targetOf(aim?: Aim | null): Target {
  if (!aim) return { ...WHOLE_SYSTEM, kind: "config" };
  const [, prefix, name = ""] = /^(\w+):(.*)$/s.exec(aim.group ?? "") ?? [];
  const [kind, withChildren] = [GROUPS.find((kind) => kind === prefix), prefix === "family"];
  const processes = (withChildren ? name.split(",").map(Number) : aim.pids).map((pid) => ({ pid, name: "" }));
  if (processes.length > 0) return { ...WHOLE_SYSTEM, kind: "processes", processes, withChildren };
  return { ...WHOLE_SYSTEM, kind: kind ?? (aim.app ? "app" : "system"), name: aim.app ?? name };
}

export function isNamed({ kind }: Target): boolean {
  return !["config", "system", "processes"].includes(kind);
}

/** What the user has yet to say. */
export function lackOf(target: Target): string | undefined {
  if (target.kind === "processes" && target.processes.length === 0) return "Pick a process.";
  return isNamed(target) && target.name.trim() === "" ? "Give its name." : undefined;
}
