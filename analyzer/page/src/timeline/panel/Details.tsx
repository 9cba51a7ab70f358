// The selected item: its facts, who woke it, why it was late, and the call stacks of its thread meanwhile.
import type { ComponentChildren } from "preact";
import { Button, Cut, formatDuration, formatMoment, Table } from "../../shared";
import { showInside } from "../locate";
import type { Times } from "../shapes";
import { type Store, useStore } from "../store";
import type { Details, Item, Task, Verdict, Wakeup } from "../types";
import { cpuWeights, Flames, heapWeights } from "./Flames";

export function DetailsTab({ store }: { store: Store }) {
  const { details } = useStore(store, "details");
  if (!details) return <p class="loading muted">Loading…</p>;
  const { item, tid, frame, wakeup, stack, is_running } = details;
  // The sampler sees a switch a moment after the scheduler, so the sleep before would seem to reach into a turn.
  const ofCpu = cpuWeights({ ...store.outline, has_off_cpu: store.outline.has_off_cpu && !is_running });
  const weights = [...ofCpu, ...heapWeights(store.outline)];
  const query = { from: item.start, to: item.start + item.dur, tids: String(tid) };
  return (
    <div class="details">
      <div class="details-facts">
        <div class="details-head">
          <h2 class={frame?.is_late ? "late" : ""}>{details.title || "Unnamed"}</h2>
          <Button title="F" onClick={() => store.focus(query)}>
            Zoom to it
          </Button>
          {item.dur > 0 && (
            <Button title="M" onClick={() => store.selectItsRange()}>
              Select its range
            </Button>
          )}
        </div>
        <dl class="facts">
          {item.dur > 0 && (
            <Fact name="Duration">
              {formatDuration(item.dur)}
              {frame && <span class="muted"> of a budget of {formatDuration(frame.budget_ns)}</span>}
            </Fact>
          )}
          {frame && (
            <Reasons
              frame={frame}
              onName={(name, other) =>
                showInside(store, { from: query.from, to: query.to, tid: other ?? tid ?? undefined, name })
              }
            />
          )}
          {wakeup && <Waker store={store} wakeup={wakeup} />}
          {details.facts.map(({ name, value, link }) => (
            <Fact key={name} name={name}>
              <Link store={store} item={link}>
                {typeof value === "number" ? formatDuration(value) : value}
              </Link>
            </Fact>
          ))}
          <Fact name={item.dur > 0 ? "Start" : "Time"}>
            {formatMoment(item.start, 1)} <span class="muted">· ts {details.ts}</span>
          </Fact>
        </dl>
      </div>
      <div class="details-stacks">
        {tid !== null && item.dur > 0 && weights.length > 0 && (stack.length === 0 || store.outline.has_on_cpu) && (
          <Flames store={store} query={query} weights={weights} preferred="wall" />
        )}
        {stack.length > 0 && <Stack stack={stack} />}
      </div>
    </div>
  );
}

export function Fact({ name, children }: { name: string; children: ComponentChildren }) {
  return (
    <>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </>
  );
}

function Link({ store, item, children }: { store: Store; item?: Item | null; children: ComponentChildren }) {
  if (!item) return <>{children}</>;
  return (
    <button type="button" class="link" onClick={() => store.goTo(item)}>
      {children}
    </button>
  );
}

function Waker({ store, wakeup }: { store: Store; wakeup: Wakeup }) {
  return (
    <>
      <Fact name="Woken by">
        <Link store={store} item={wakeup.waker_state}>
          {wakeup.waker ?? "an interrupt, as of a timer or a device"}
        </Link>{" "}
        <span class="muted">at {formatMoment(wakeup.time, 1)}</span>
      </Fact>
      {wakeup.delay !== null && <Fact name="Wait for a CPU">{formatDuration(wakeup.delay)}</Fact>}
    </>
  );
}

const STATES: readonly [keyof Times, string, string][] = [
  ["running_ns", "running", "running"],
  ["runnable_ns", "waiting for a CPU", "runnable"],
  ["sleeping_ns", "sleeping", "sleeping"],
  ["blocked_ns", "uninterruptible", "blocked"],
];

/** `onName` is given what to find within the frame, and on which thread if that is another. */
function Reasons({ frame, onName }: { frame: Verdict; onName: (name: string, tid?: number) => void }) {
  const link = (text: ComponentChildren, name: string, tid?: number) => (
    <button type="button" class="link" onClick={() => onName(name, tid)}>
      {text}
    </button>
  );
  const task = ({ name, id }: Task) => `${name || "?"} (${id})`;
  const states = STATES.filter(([key]) => frame[key] > 0);
  const list = <T,>(name: string, all: T[], ns: (one: T) => number, show: (one: T) => ComponentChildren) =>
    all.length > 0 && (
      <Fact name={name}>
        {all.map((one, index) => (
          <div key={index} class="timed">
            <span>{show(one)}</span> <span class="muted">{formatDuration(ns(one))}</span>
          </div>
        ))}
      </Fact>
    );
  return (
    <>
      {frame.is_late && <Fact name="Cause">{frame.in_words}</Fact>}
      {list(
        "Function",
        frame.stacks,
        (it) => it.ns,
        ({ functions, is_off_cpu }) => (
          <span title={functions.join(" < ")}>
            {link(<strong>{functions[0]}</strong>, is_off_cpu ? "Sleeping" : (functions[0] ?? ""))}
            {functions.slice(1, is_off_cpu ? 3 : 2).map((caller) => ` in ${caller}`)}
          </span>
        ),
      )}
      {list(
        "Slice",
        frame.slices,
        (it) => it.self_ns,
        (it) => (
          <span title={it.meaning ?? undefined}>{link(it.name, it.name)}</span>
        ),
      )}
      {list(
        "Waited for",
        frame.waits,
        (it) => it.ns,
        ({ waker, waker_slice }) =>
          waker
            ? link(`${task(waker)}${waker_slice ? `, in ${waker_slice}` : ""}`, waker_slice ?? "Running", waker.id)
            : "a timer or a device",
      )}
      {list(
        "Lost the CPU to",
        frame.rivals,
        (it) => it.ns,
        ({ thread, threads }) =>
          link(`${task(thread)}${threads > 1 ? ` and ${threads - 1} more` : ""}`, "Running", thread.id),
      )}
      {list(
        "State",
        states,
        ([key]) => frame[key],
        ([, words, tone]) => (
          <span class={`state ${tone}`}>{words}</span>
        ),
      )}
    </>
  );
}

function Stack({ stack }: { stack: Details["stack"] }) {
  const column = (title: string, at: 0 | 1 | 2) => ({
    title,
    isMinor: at === 1,
    value: (frame: Details["stack"][number]) => frame[at],
    render: (frame: Details["stack"][number]) => (
      <span class={at === 0 ? "mono" : "muted"}>
        <Cut name={frame[at]} />
      </span>
    ),
  });
  const columns = [column("Function, innermost first", 0), column("Source", 2), column("Binary", 1)];
  return (
    <div class="stack">
      <Table rows={stack} columns={columns.filter(({ value }) => stack.some(value))} />
    </div>
  );
}
