import { useEffect, useState } from "preact/hooks";

export type Theme = "light" | "dark";

const system = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set<(theme: Theme) => void>();
let current: Theme = "light";

export function setTheme(theme: Theme): void {
  current = theme;
  document.documentElement.dataset.theme = theme;
  for (const listener of listeners) listener(theme);
}

/** The theme in force. A canvas redraws when it changes. */
export function useTheme(): Theme {
  const [theme, set] = useState(current);
  useEffect(() => {
    set(current);
    listeners.add(set);
    return () => void listeners.delete(set);
  }, []);
  return theme;
}

/** The value of a variable of theme.css, such as `--text`. */
export function themeValue(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}

const followSystem = () => setTheme(system.matches ? "dark" : "light");
system.addEventListener("change", followSystem);
followSystem();
