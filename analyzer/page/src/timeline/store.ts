// All that the user has chosen, and the ways to change it.
import { useLayoutEffect, useState } from "preact/hooks";
import { type PlacedRow, place, type Row, rowsOf, shutAtFirst } from "./rows";
import type { Stretch } from "./shapes";
import type { Details, Item, Outline } from "./types";

export const TABS = [
  "details",
  "threads",
  "slices",
  "flame",
  "heap",
  "frames",
  "latency",
  "log",
  "sql",
  "receipts",
] as const;
export type Tab = (typeof TABS)[number];

export interface Range extends Stretch {
  /** The keys of the rows that count. Without them, all do. */
  rows?: ReadonlySet<string>;
}

export interface State {
  view: Stretch;
  /** Of the lanes, in CSS pixels. */
  width: number;
  shut: ReadonlySet<string>;
  pinned: readonly string[];
  /** The pids to show. Empty means all. */
  only: readonly number[];
  item?: Item;
  /** Of `item`, once they have come. */
  details?: Details;
  range?: Range;
  /** The range is still being dragged out. */
  isDragging: boolean;
  /** Where the pointer is, from the left of the lanes. */
  pointerX?: number;
  tooltip?: { x: number; y: number; title: string; note: string };
  /** In lower case. */
  search: string;
  /** The labels of the weights that the user has chosen for flame graphs, the latest first. */
  chosenWeights: readonly string[];
  /** The panel is closed when there is none. */
  tab?: Tab;
  /** A place that the lanes are to scroll to. */
  target?: { key: string; lane?: number; depth?: number };
  isLoading: boolean;
  error?: string;
}

const NARROWEST_NS = 100;
/** Room at both ends of the trace, as a share of it. */
const MARGIN = 0.005;
const RANGE_TABS: readonly Tab[] = ["threads", "slices", "flame", "heap"];

export class Store {
  readonly rows: Row[];
  readonly whole: Stretch;
  /** One alone is not worth naming. */
  readonly hasServices: boolean;
  state: State;
  /** The rows that are shown, and those that are pinned above them. */
  placed: PlacedRow[] = [];
  placedPinned: PlacedRow[] = [];
  /** What the panel shows while nothing is selected: the likeliest answer. */
  readonly firstTab?: Tab;
  private rangeTab: Tab;
  private readonly listeners = new Set<() => void>();

  /** `path` is the trace's place in the API. */
  constructor(
    readonly path: string,
    readonly outline: Outline,
  ) {
    const duration = Math.max(outline.duration, 10 * NARROWEST_NS);
    this.whole = { from: -duration * MARGIN, to: duration * (1 + MARGIN) };
    this.rows = rowsOf(outline);
    this.hasServices = new Set(outline.groups.flatMap(({ service }) => service ?? [])).size > 1;
    this.rangeTab = outline.events.length > 0 ? "flame" : outline.has_heap ? "heap" : "threads";
    const leads = { frames: outline.late_frames > 0, heap: outline.has_heap, latency: outline.has_timings };
    this.firstTab = (["frames", "heap", "latency"] as const).find((tab) => leads[tab]);
    this.state = {
      view: this.whole,
      width: 0,
      shut: shutAtFirst(this.rows),
      pinned: [],
      only: [],
      isDragging: false,
      search: "",
      chosenWeights: [],
      isLoading: true,
    };
    this.placeRows();
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  update(change: Partial<State>): void {
    this.state = { ...this.state, ...change };
    if (change.shut || change.pinned || change.only) this.placeRows();
    if (change.tab && RANGE_TABS.includes(change.tab)) this.rangeTab = change.tab;
    for (const listener of this.listeners) listener();
  }

  /** Whether the filter of processes lets a row through. */
  passes = ({ group: { pid } }: Row): boolean =>
    pid === undefined || this.state.only.length === 0 || this.state.only.includes(pid);

  private placeRows(): void {
    const { shut, pinned } = this.state;
    const isShown = (row: Row) => row.isHeading || !(shut.has(`group ${row.groupId}`) || pinned.includes(row.key));
    const rows = this.rows.filter(this.passes);
    this.placed = place(rows.filter(isShown), this.outline.lanes, shut);
    const above = pinned.flatMap((key) => rows.find((row) => row.key === key) ?? []);
    this.placedPinned = place(above, this.outline.lanes, shut);
  }

  timeAt(x: number): number {
    const { view, width } = this.state;
    return view.from + (x / width) * (view.to - view.from);
  }

  /** Shows a stretch, or the nearest one that lies in the trace. */
  show({ from, to }: Stretch): void {
    const span = Math.min(Math.max(to - from, NARROWEST_NS), this.whole.to - this.whole.from);
    const start = Math.min(Math.max((from + to - span) / 2, this.whole.from), this.whole.to - span);
    this.update({ view: { from: start, to: start + span }, tooltip: undefined });
  }

  /** A factor above 1 zooms in. The time at `x` stays where it is. */
  zoom(factor: number, x = this.state.pointerX ?? this.state.width / 2): void {
    const { from, to } = this.state.view;
    const [anchor, scale] = [this.timeAt(x), Math.max(1 / factor, NARROWEST_NS / (to - from))];
    this.show({ from: anchor - (anchor - from) * scale, to: anchor + (to - anchor) * scale });
  }

  pan(pixels: number): void {
    this.show({ from: this.timeAt(pixels), to: this.timeAt(pixels + this.state.width) });
  }

  /** The time of whatever is selected. */
  selected(): Stretch | undefined {
    const { item, range } = this.state;
    return item ? { from: item.start, to: item.start + item.dur } : range;
  }

  /** Fills most of the screen with a stretch. One of no length is only centred. */
  focus({ from, to }: Stretch): void {
    const room = to > from ? (to - from) * 0.3 : (this.state.view.to - this.state.view.from) / 2;
    this.show({ from: from - room, to: to + room });
  }

  toggle(key: string): void {
    const shut = new Set(this.state.shut);
    if (!shut.delete(key)) shut.add(key);
    this.update({ shut });
  }

  setAllGroups(isShut: boolean): void {
    const isIn = (row: Row) => (row.isHeading ? isShut : this.state.shut.has(row.key));
    this.update({ shut: new Set(this.rows.filter(isIn).map((row) => row.key)) });
  }

  togglePin(key: string): void {
    const { pinned } = this.state;
    this.update({ pinned: pinned.includes(key) ? pinned.filter((other) => other !== key) : [...pinned, key] });
  }

  isHeap(row: Row): boolean {
    return row.lanes.some((lane) => this.outline.lanes[lane]?.kind === "heap");
  }

  rowOfLane(lane: number): Row | undefined {
    return this.rows.find((row) => row.lanes.includes(lane));
  }

  /** Opens whatever hides a row, and scrolls to it. */
  revealRow(row: Row, { lane, depth = 0 }: { lane?: number; depth?: number } = {}): void {
    const shut = new Set(this.state.shut);
    if (!this.state.pinned.includes(row.key)) shut.delete(`group ${row.groupId}`);
    if (depth > 0) shut.delete(row.key);
    const only = this.passes(row) ? this.state.only : [...this.state.only, row.group.pid ?? 0];
    this.update({ shut, only, target: { key: row.key, lane, depth } });
  }

  select(item: Item): void {
    this.update({ item, details: undefined, range: undefined, tab: "details" });
    const row = this.rowOfLane(item.lane);
    if (row) this.revealRow(row, item);
  }

  /** Selects an item, and moves the view if it cannot be made out there. */
  goTo(item: Item): void {
    const { view, width } = this.state;
    const [end, span] = [item.start + item.dur, view.to - view.from];
    if (item.dur > 0 && (item.dur / span) * width < 3)
      this.show({ from: item.start - 4 * item.dur, to: end + 4 * item.dur });
    else if (end < view.from || item.start > view.to) this.focus({ from: item.start, to: item.start });
    this.select(item);
  }

  selectRange(range: Range, isDragging = false): void {
    const rows = this.rows.filter((row) => range.rows?.has(row.key));
    const isOfHeap = rows.length > 0 && rows.every((row) => this.isHeap(row));
    const tab = isDragging
      ? this.state.tab
      : isOfHeap
        ? "heap"
        : this.state.tab === "latency"
          ? "latency"
          : this.rangeTab;
    this.update({ range, isDragging, item: undefined, details: undefined, tooltip: undefined, tab });
  }

  /** Turns the selected item into the range that it covers, in all rows. */
  selectItsRange(): void {
    const stretch = this.selected();
    if (stretch && stretch.to > stretch.from) this.selectRange({ from: stretch.from, to: stretch.to });
  }

  deselect(): void {
    const { tab } = this.state;
    const isOfSelection = tab === "details" || (tab && RANGE_TABS.includes(tab));
    this.update({ item: undefined, details: undefined, range: undefined, tab: isOfSelection ? this.firstTab : tab });
  }
}

/** Some parts of the state. The component is drawn again when one of them changes. */
export function useStore<Key extends keyof State>(store: Store, ...keys: Key[]): Pick<State, Key> {
  const [, redraw] = useState(store.state);
  const shown = store.state;
  useLayoutEffect(() => {
    const check = () => keys.some((key) => store.state[key] !== shown[key]) && redraw(store.state);
    check();
    return store.subscribe(check);
  });
  return shown;
}
