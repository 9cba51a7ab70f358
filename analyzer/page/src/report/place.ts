// Where the reader is. It is kept in the address, so the browser's Back button and bookmarks work.
import { useEffect, useState } from "preact/hooks";

const FIELDS = ["view", "measure", "scope", "function", "part", "filter"] as const;

/** An empty field has its default. */
export type Place = Record<(typeof FIELDS)[number], string>;

function current(): Place {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(FIELDS.map((field) => [field, given.get(field) ?? ""])) as Place;
}

/** The address of the place that differs from this one in these fields. */
export function linkTo(change: Partial<Place>): string {
  const fields = Object.entries({ ...current(), filter: "", ...change });
  return `#${new URLSearchParams(fields.filter(([, value]) => value !== ""))}`;
}

export function go(change: Partial<Place>): void {
  location.hash = linkTo(change);
}

export function toFunction({ id }: { id: number }): Partial<Place> {
  return { view: "function", function: String(id) };
}

export function usePlace(): Place {
  const [place, setPlace] = useState(current);
  useEffect(() => {
    const follow = () => setPlace(current());
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return place;
}
