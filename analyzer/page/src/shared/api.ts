// Calls to the server that sent this page. A failure throws an Error whose message is fit to show.
import { useEffect, useState } from "preact/hooks";

export type Query = Record<string, string | number | boolean | undefined>;

export interface CallOptions {
  query?: Query;
  /** Sent as it is if it is a Blob or a File, and otherwise as JSON. */
  body?: unknown;
  signal?: AbortSignal;
}

const token = new URLSearchParams(location.search).get("token") ?? "";

/** The address of `/api/PATH` with the token in it, which also suits a link or an EventSource. */
export function apiUrl(path: string, query: Query = {}): string {
  const given = Object.entries({ ...query, token }).filter(([, value]) => value !== undefined);
  return `/api/${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

/** Calls `/api/PATH`. An empty answer gives undefined. */
export async function call<T>(method: string, path: string, { query, body, signal }: CallOptions = {}): Promise<T> {
  const request: RequestInit = { method, signal };
  if (body instanceof Blob) {
    request.body = body;
  } else if (body !== undefined) {
    request.body = JSON.stringify(body);
    request.headers = { "content-type": "application/json" };
  }
  const response = await fetch(apiUrl(path, query), request).catch((error: unknown) => {
    throw signal?.aborted ? error : new Error("The server does not answer. Is `hiprofiler view` still running?");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text || `The server answered ${response.status}.`);
  return (text === "" ? undefined : JSON.parse(text)) as T;
}

export function get<T>(path: string, query?: Query, signal?: AbortSignal): Promise<T> {
  return call("GET", path, { query, signal });
}

export function post<T>(path: string, body?: unknown, signal?: AbortSignal): Promise<T> {
  return call("POST", path, { body, signal });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Neither field is set while the answer is awaited. */
export interface Loaded<T> {
  data?: T;
  error?: string;
}

/** The answer to a GET, asked again whenever the path or the query changes. */
export function useGet<T>(path: string, query?: Query): Loaded<T> {
  const url = apiUrl(path, query);
  const [state, setState] = useState<Loaded<T> & { url?: string }>({});
  useEffect(() => {
    const controller = new AbortController();
    get<T>(path, query, controller.signal).then(
      (data) => setState({ url, data }),
      (error: unknown) => controller.signal.aborted || setState({ url, error: messageOf(error) }),
    );
    return () => controller.abort();
  }, [url]);
  return state.url === url ? state : {};
}

/** A server that was started for one trace has no control page. */
export function hasControlPage(): boolean {
  return document.documentElement.dataset.control === "true";
}
