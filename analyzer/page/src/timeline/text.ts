// Counts and names in words.
import { formatCount } from "../shared";

export function plural(count: number, one: string, many = `${one}s`): string {
  return `${formatCount(count)} ${count === 1 ? one : many}`;
}

/** A process is often named by its whole path, whose end says the most. */
export function shortName(name: string): string {
  return (/^\.{0,2}\/\S*\/([^/\s]+.*)$/s.exec(name)?.[1] ?? name) || "Unnamed";
}
