// Fetches what the screen shows. Until an answer comes, the last one is drawn, stretched or shifted.
import { get, messageOf } from "../shared/api";
import type { Content, Stretch } from "./shapes";
import type { Store } from "./store";
import type { Label, Window } from "./types";

export interface Held extends Content, Stretch {
  labels: Label[];
  step: number;
  depths: [number, number];
  only: string;
  search: string;
}

/** By lane: the first depth on the screen, and the one after the last. */
export type Wanted = Map<number, [number, number]>;

/** How much is fetched beyond each side of the screen, as a share of it. */
const MARGIN = 0.25;
const SPARE_DEPTHS = 16;
const MOST_LANES_KEPT = 300;

export class Loader {
  private readonly held = new Map<number, Held>();
  private readonly wantedBy = new Map<string, Wanted>();
  private isWaiting = false;
  /** The request that failed, which is not repeated until the screen changes. */
  private failed = "";

  constructor(private readonly store: Store) {}

  get(lane: number): Held | undefined {
    return this.held.get(lane);
  }

  /** Says what one part of the screen shows now. */
  want(part: string, wanted: Wanted): void {
    this.wantedBy.set(part, wanted);
    if (!this.isWaiting) void this.load();
  }

  private async load(): Promise<void> {
    const { view, width, isLoading, search } = this.store.state;
    if (width === 0) return;
    const span = view.to - view.from;
    // Powers of two, so that a small zoom needs no request.
    const step = 2 ** Math.max(Math.round(Math.log2(span / width) + 0.25), 0);
    const only = this.store.state.only.join();
    const wanted: Wanted = new Map([...this.wantedBy.values()].flatMap((part) => [...part]));
    const missing = [...wanted].filter(([lane, [first, end]]) => {
      const held = this.held.get(lane);
      if (held?.step !== step || held.only !== only) return true;
      if (held.search !== search && this.store.outline.lanes[lane]?.kind === "samples") return true;
      return held.from > view.from || held.to < view.to || held.depths[0] > first || held.depths[1] < end;
    });
    if (missing.length === 0) {
      if (isLoading) this.store.update({ isLoading: false });
      return;
    }

    const depthsOf = new Map<number, [number, number]>();
    for (const [lane, [first, end]] of missing)
      depthsOf.set(lane, [Math.max(first - SPARE_DEPTHS, 0), end + SPARE_DEPTHS]);
    const lanes = [...depthsOf].map(([lane, [first, end]]) => `${lane}:${first}-${end}`).join();
    const asked = {
      from: Math.floor(view.from - span * MARGIN),
      to: Math.ceil(view.to + span * MARGIN),
      step,
      only,
      search,
    };
    if (this.failed === JSON.stringify([asked, lanes])) return;
    this.isWaiting = true;
    if (!isLoading) this.store.update({ isLoading: true });
    let error: string | undefined;
    try {
      const answer = await get<Window>(`${this.store.path}/window`, { ...asked, lanes });
      if (this.held.size > MOST_LANES_KEPT) {
        for (const lane of this.held.keys()) if (!wanted.has(lane)) this.held.delete(lane);
      }
      for (const content of answer.lanes) {
        this.held.set(content.id, {
          ...content,
          ...asked,
          labels: answer.labels,
          depths: depthsOf.get(content.id) ?? [0, 0],
        });
      }
    } catch (failure) {
      error = messageOf(failure);
    }
    this.failed = error ? JSON.stringify([asked, lanes]) : "";
    this.isWaiting = false;
    // The canvases draw again, and say what they want by then.
    this.store.update(error ? { error, isLoading: false } : { error });
  }
}
