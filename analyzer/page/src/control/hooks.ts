import { useEffect, useRef, useState } from "preact/hooks";
import { apiUrl, type Loaded, messageOf, type Query } from "../shared/api";
import { control } from "./api";

export type Update<T> = (change: (before: T) => T) => void;

/** State that outlasts a visit to the timeline, and a reload. */
export function useStored<T>(key: string, initial: T): [T, Update<T>] {
  const [value, update] = useState<T>(() => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? initial);
  useEffect(() => {
    try {
      sessionStorage.setItem(key, JSON.stringify(value));
    } catch {
      // The storage is full, which costs only the copy.
    }
  }, [key, value]);
  return [value, update];
}

export interface Polled<T> extends Loaded<T> {
  isLoading: boolean;
  refresh: () => void;
}

interface PollOptions {
  query?: Query;
  /** Asks again this long after each answer or error, while the page is visible. */
  everyMs?: number;
  /** When only these parts of the query change, the old answer stays until the new one comes. */
  filters?: Query;
  isPaused?: boolean;
}

export function usePolled<T>(path: string, { query, everyMs, filters, isPaused }: PollOptions = {}): Polled<T> {
  const [round, setRound] = useState(0);
  const [state, setState] = useState<Loaded<T> & { subject?: string; round?: number }>({});
  const subject = apiUrl(path, query);
  useEffect(() => {
    if (isPaused) return;
    const controller = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    const askLater = () => {
      timer = setTimeout(() => (document.hidden ? askLater() : ask()), everyMs);
    };
    const ask = async () => {
      try {
        const data = await control<T>("GET", path, { query: { ...query, ...filters }, signal: controller.signal });
        if (controller.signal.aborted) return;
        setState({ subject, round, data });
      } catch (error) {
        if (controller.signal.aborted) return;
        setState({ subject, round, error: messageOf(error) });
      }
      if (everyMs) askLater();
    };
    ask();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [subject, JSON.stringify(filters), everyMs, isPaused, round]);
  const known = state.subject === subject && !isPaused ? state : {};
  const isLoading = known.round !== round;
  const refresh = () => setRound((before) => before + 1);
  return { data: known.data, error: isLoading ? undefined : known.error, isLoading, refresh };
}

export interface Action {
  isBusy: boolean;
  error?: string;
  run: (work: () => Promise<unknown>) => void;
}

/** Something that the user sets off, and whose failure they must see. Only the latest run counts. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "run">>({ isBusy: false });
  const runs = useRef(0);
  const run = (work: () => Promise<unknown>) => {
    const ours = ++runs.current;
    const end = (error?: string) => ours === runs.current && setState({ isBusy: false, error });
    setState({ isBusy: true });
    work().then(
      () => end(),
      (error: unknown) => end(messageOf(error)),
    );
  };
  return { ...state, run };
}

/** Runs `work` once `inputs` have stood still for a moment. Its signal tells when they have changed again. */
export function useSettled(work: (signal: AbortSignal) => void, inputs: unknown[]): void {
  useEffect(() => {
    const controller = new AbortController();
    const timer = setTimeout(() => work(controller.signal), 200);
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, inputs);
}
