// What the keyboard does.
import type { Store } from "./store";

export const SHORTCUTS: readonly [keys: string, effect: string][] = [
  ["W S", "Zoom in and out, around the pointer"],
  ["A D", "Pan"],
  ["Ctrl wheel", "Zoom"],
  ["Shift drag", "Pan"],
  ["Drag", "Select a range of some lanes, or on the ruler of all"],
  ["F", "Zoom to the selection"],
  ["0", "Show the whole trace"],
  ["M", "Select the range that the selected item covers"],
  ["← →", "Select the item before or after"],
  ["/", "Search"],
  ["Esc", "Select nothing"],
];

/** By the key's place, so that the four lie together on any layout: its zoom and its pan. */
const MOVES = new Map([
  ["KeyW", [1, 0]],
  ["KeyS", [-1, 0]],
  ["KeyA", [0, -1]],
  ["KeyD", [0, 1]],
]);
/** Doublings of the zoom, and widths of the screen, in a second. */
const ZOOM_SPEED = 4;
const PAN_SPEED = 0.9;
/** A key moves this far at once, however briefly it is pressed. No frame moves further. */
const STEP_SECONDS = 0.05;

/** Listens until the function that it returns is called. */
export function listenToKeys(store: Store): () => void {
  const [held, done] = [new Set<string>(), new AbortController()];
  let frame = 0;

  const move = (code: string, seconds: number) => {
    const [zoom = 0, pan = 0] = MOVES.get(code) ?? [];
    if (zoom) store.zoom(2 ** (zoom * ZOOM_SPEED * seconds));
    if (pan) store.pan(pan * PAN_SPEED * seconds * store.state.width);
  };
  const keepMoving = (since: number) => {
    frame = requestAnimationFrame(() => {
      const now = performance.now();
      for (const code of held) move(code, Math.min((now - since) / 1000, STEP_SECONDS));
      if (held.size > 0) keepMoving(now);
    });
  };
  const act = (key: string): boolean => {
    const [{ details }, stretch] = [store.state, store.selected()];
    if (key === "f" && stretch) store.focus(stretch);
    else if (key === "0") store.show(store.whole);
    else if (key === "m") store.selectItsRange();
    else if (key === "arrowleft" && details?.previous) store.goTo(details.previous);
    else if (key === "arrowright" && details?.next) store.goTo(details.next);
    else if (key === "/") document.getElementById("search")?.focus();
    else if (key === "escape") store.deselect();
    else return false;
    return true;
  };

  const press = (event: KeyboardEvent) => {
    const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, [popover]");
    if (isTyping || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!MOVES.has(event.code)) {
      if (!document.querySelector(":popover-open") && act(event.key.toLowerCase())) event.preventDefault();
    } else if (!held.has(event.code)) {
      held.add(event.code);
      move(event.code, STEP_SECONDS);
      cancelAnimationFrame(frame);
      keepMoving(performance.now());
    }
  };
  addEventListener("keydown", press, { signal: done.signal });
  addEventListener("keyup", (event) => held.delete(event.code), { signal: done.signal });
  addEventListener("blur", () => held.clear(), { signal: done.signal });
  return () => {
    done.abort();
    cancelAnimationFrame(frame);
  };
}
