// The query in the page's address, which holds the view: `#/trace/1?QUERY` on the timeline, and `#QUERY` in a file.
import type { RefObject } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";

/** An empty value takes its name out. */
export type Change = Record<string, string | readonly string[]>;

/** Browsers refuse a page that rewrites its address at every turn of the wheel. */
const PAUSE_MS = 300;

const listeners = new Set<(isNavigation: boolean) => void>();
let [place, query, written, timer] = ["#", new URLSearchParams(), "", 0];

function read(): void {
  clearTimeout(timer);
  written = location.hash;
  const [, path, rest] = /^#(?:(\/[^?]*)\??)?(.*)$/s.exec(written) ?? [];
  [place, query] = [path ? `#${path}?` : "#", new URLSearchParams(rest)];
  for (const listener of [...listeners]) listener(true);
}

function write(how: "pushState" | "replaceState"): void {
  clearTimeout(timer);
  // The user has gone elsewhere, and the news of it is on its way.
  if (location.hash !== written) return;
  history[how](null, "", `${place}${query}`);
  written = location.hash;
}

function changed(change: Change): URLSearchParams {
  const next = new URLSearchParams(query);
  for (const [name, value] of Object.entries(change)) {
    const values = [value].flat().filter((it) => it !== "");
    if (values.join("\n") === next.getAll(name).join("\n")) continue;
    next.delete(name);
    for (const it of values) next.append(name, it);
  }
  return next;
}

export function address(): URLSearchParams {
  return query;
}

/** What comes before the query. */
export function placeInAddress(): string {
  return place;
}

export function addressWith(change: Change): string {
  return `${place}${changed(change)}`;
}

/** Back takes a step back, with all the small changes that followed it. */
export function changeAddress(change: Change, isStep = false): void {
  const next = changed(change);
  if (String(next) === String(query)) return;
  if (isStep) write("replaceState");
  query = next;
  clearTimeout(timer);
  if (isStep) write("pushState");
  else timer = window.setTimeout(() => write("replaceState"), PAUSE_MS);
  for (const listener of [...listeners]) listener(false);
}

/** Until the function that it returns is called. A navigation is Back, Forward, or an address that was pasted. */
export function onAddress(listener: (isNavigation: boolean) => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** State that lives in the address. */
export function useAddress(name: string, isStep = false): [string, (value: string) => void] {
  const [, redraw] = useState({});
  const value = query.get(name) ?? "";
  useLayoutEffect(() => {
    const check = () => (query.get(name) ?? "") !== value && redraw({});
    check();
    return onAddress(check);
  }, [name, value]);
  return [value, (value) => changeAddress({ [name]: value }, isStep)];
}

/** One of some choices, and `usual` until another is made. */
export function useChoice<Id extends string>(
  name: string,
  choices: readonly { id: Id }[],
  usual: Id,
): [Id, (id: Id) => void] {
  const [value, set] = useAddress(name, true);
  return [choices.find(({ id }) => id === value)?.id ?? usual, set];
}

/** Keeps how far an element has been scrolled. */
export function useKeptScroll(name: string, scroller: RefObject<HTMLElement | null>): void {
  useLayoutEffect(() => {
    const element = scroller.current;
    let frame = 0;
    // In the next frame, when what it scrolls has been drawn.
    const restore = () => {
      frame = requestAnimationFrame(() => {
        frame = 0;
        element?.scrollTo({ top: Number(query.get(name)) });
      });
    };
    const note = () => frame === 0 && changeAddress({ [name]: String(Math.round(element?.scrollTop ?? 0) || "") });
    restore();
    element?.addEventListener("scroll", note);
    const stop = onAddress((isNavigation) => isNavigation && restore());
    return () => {
      cancelAnimationFrame(frame);
      element?.removeEventListener("scroll", note);
      stop();
    };
  }, []);
}

addEventListener("hashchange", read);
read();
