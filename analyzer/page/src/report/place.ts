// Where the reader is. It is kept in the address, so the browser's Back button and bookmarks work.
import { addressWith, changeAddress } from "../shared/address";

/** An empty field has its default. */
export type Place = Partial<Record<"view" | "measure" | "scope" | "function" | "part" | "filter" | "find", string>>;

export function go(change: Place): void {
  changeAddress({ ...change, ...("view" in change && { scroll: "" }) }, true);
}

/** The attributes of a link. The rest of the address may have changed by the time that it is clicked. */
export function linkTo(change: Place) {
  const onClick = (event: MouseEvent) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(change);
  };
  return { href: addressWith({ ...change, scroll: "" }), onClick };
}

export function toFunction({ id }: { id: number }): Place {
  return { view: "function", function: String(id) };
}
