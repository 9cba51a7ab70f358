// A scrolling list of rows: their names in the document, and their content on one canvas the size of the screen.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Button, Cut, Icon } from "../shared";
import { useKeptScroll } from "../shared/address";
import type { Loader } from "./loader";
import { paintRows } from "./paint/rows";
import { useCanvas } from "./paint/surface";
import { pointerHandlers } from "./pointer";
import { heightOf, type PlacedRow, rowsBetween } from "./rows";
import { type Store, useStore } from "./store";
import { shortName } from "./text";

const PIN = "M6 2.5h4M6.5 2.5v4L4.5 9.5h7L9.5 6.5v-4M8 9.5v4";
const [CLOSED, OPEN] = ["M6.5 4.5 10 8l-3.5 3.5", "M4.5 6.5 8 10l3.5-3.5"];

export function Lanes({ store, loader, isPinned = false }: { store: Store; loader: Loader; isPinned?: boolean }) {
  const { target, only } = useStore(store, "shut", "pinned", "only", "target");
  const rows = isPinned ? store.placedPinned : store.placed;
  const [scroller, track] = [useRef<HTMLDivElement>(null), useRef<HTMLDivElement>(null)];
  const [scrollTop, setScrollTop] = useState(0);
  const [height, setHeight] = useState(0);
  useKeptScroll(isPinned ? "pinned-scroll" : "scroll", scroller);

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => {
      setHeight(scroller.current?.clientHeight ?? 0);
      if (!isPinned) store.update({ width: track.current?.clientWidth ?? 0 });
    });
    if (scroller.current) observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);

  // In the next frame, when the panel that may have opened has taken its room.
  useLayoutEffect(() => {
    const frame = requestAnimationFrame(() => {
      const [row, element] = [rows.find((row) => row.key === target?.key), scroller.current];
      if (!row || !element) return;
      const strip = row.strips.find((strip) => strip.id === target?.lane);
      const top = row.top + (strip ? strip.top + (target?.depth ?? 0) * strip.lineHeight : 0);
      const isSeen =
        top >= element.scrollTop && top + (strip?.lineHeight ?? 26) <= element.scrollTop + element.clientHeight;
      if (!isSeen) element.scrollTop = top - element.clientHeight / 3;
    });
    return () => cancelAnimationFrame(frame);
  }, [target]);

  const scene = { store, loader, rows, scrollTop };
  const name = isPinned ? "Pinned lanes" : "Lanes";
  const canvas = useCanvas(store, height, (surface) => loader.want(name, paintRows(surface, scene)));
  const onScroll = () => {
    setScrollTop(scroller.current?.scrollTop ?? 0);
    store.update({ tooltip: undefined });
  };
  const noteOf = (row: PlacedRow) => {
    const isOfCpus = row.isHeading && row.group.pid === undefined && row.name === "CPUs";
    if (isOfCpus) return only.length > 0 ? "chosen processes only" : "";
    if (row.isHeading) return row.group.pid;
    if (row.key.startsWith("thread") || row.strips[0]?.lane.kind === "plugin_slices") return row.tid;
    return isPinned ? row.group.pid : row.strips[0]?.lane.kind === "async" ? "async" : "";
  };

  return (
    <section
      ref={scroller}
      class={`lanes ${isPinned && rows.length > 0 ? "pinned" : isPinned ? "unused" : ""}`}
      aria-label={name}
      onScroll={onScroll}
    >
      <div class="lanes-content" style={{ height: `${heightOf(rows)}px` }}>
        <div class="lane-names">
          {rowsBetween(rows, scrollTop - 100, scrollTop + height + 100).map((row) => (
            <Name
              key={row.key}
              store={store}
              row={row}
              note={noteOf(row)}
              isPinned={isPinned}
              isTarget={target?.key === row.key}
            />
          ))}
        </div>
        <div ref={track} class="lane-track">
          <canvas ref={canvas} {...pointerHandlers(store, scene)} />
        </div>
      </div>
    </section>
  );
}

interface NameProps {
  store: Store;
  row: PlacedRow;
  note: string | number | undefined;
  isPinned: boolean;
  /** It was the last to be selected or found. */
  isTarget: boolean;
}

function Name({ store, row, note, isPinned, isTarget }: NameProps) {
  const name = row.isHeading ? shortName(row.name) : row.name || "Unnamed";
  const text = (
    <>
      <Cut name={name} />
      <span class="lane-note">{note}</span>
      {row.isHeading && store.hasServices && row.group.service && <span class="lane-service">{row.group.service}</span>}
    </>
  );
  const pin = `${isPinned ? "Unpin" : "Pin"} ${name}`;
  return (
    <div
      class={`lane-name ${row.isHeading ? "heading" : ""} ${isTarget ? "target" : ""}`}
      style={{ top: `${row.top}px`, height: `${row.height}px` }}
      title={row.isHeading ? `${row.name} ${row.group.service ?? ""}` : `${name}, in ${shortName(row.group.name)}`}
    >
      {row.isHeading || row.depth > 1 ? (
        <button type="button" class="lane-title" aria-expanded={!row.isShut} onClick={() => store.toggle(row.key)}>
          <Icon path={row.isShut ? CLOSED : OPEN} />
          {text}
        </button>
      ) : (
        <div class="lane-title">{text}</div>
      )}
      {!row.isHeading && (
        <Button kind="quiet" class="lane-pin" aria-label={pin} title={pin} onClick={() => store.togglePin(row.key)}>
          <Icon path={PIN} size={14} />
        </Button>
      )}
    </div>
  );
}
