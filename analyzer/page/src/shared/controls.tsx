import type { ComponentChildren, ComponentProps } from "preact";
import { setTheme, useTheme } from "./theme";

type ButtonProps = ComponentProps<"button"> & { kind?: "plain" | "primary" | "danger" | "quiet" };

export function Button({ kind = "plain", class: extra, ...rest }: ButtonProps) {
  return <button type="button" class={`button ${kind} ${extra ?? ""}`} {...rest} />;
}

interface TextInputProps {
  value: string;
  onValue: (value: string) => void;
  /** For screen readers, and the placeholder unless there is another. */
  label: string;
  placeholder?: string;
  id?: string;
  class?: string;
  disabled?: boolean;
  isInvalid?: boolean;
  onKeyDown?: (event: KeyboardEvent) => void;
}

/** A line of text. Other fields get the same look from `class="input"`. */
export function TextInput({ onValue, label, isInvalid, class: extra, ...rest }: TextInputProps) {
  return (
    <input
      type="text"
      class={`input ${extra ?? ""}`}
      aria-label={label}
      aria-invalid={isInvalid}
      placeholder={label}
      spellcheck={false}
      autocomplete="off"
      onInput={(event) => onValue(event.currentTarget.value)}
      {...rest}
    />
  );
}

export function Notice({
  kind = "info",
  children,
}: {
  kind?: "info" | "warning" | "error";
  children: ComponentChildren;
}) {
  return (
    <div class={`notice ${kind}`} role={kind === "error" ? "alert" : "status"}>
      {children}
    </div>
  );
}

/** A stroked path on a grid of 16. */
export function Icon({ path, size = 16 }: { path: string; size?: number }) {
  return (
    <svg class="icon" width={size} height={size} viewBox="0 0 16 16" aria-hidden="true">
      <path d={path} />
    </svg>
  );
}

const MOON = "M13.5 9.5a5.7 5.7 0 0 1-7-7 5.8 5.8 0 1 0 7 7z";
const SUN =
  "M8 5.3a2.7 2.7 0 1 0 0 5.4 2.7 2.7 0 0 0 0-5.4M8 1.5v1.2M8 13.3v1.2M1.5 8h1.2M13.3 8h1.2M3.4 3.4l.8.8M11.8 11.8l.8.8M3.4 12.6l.8-.8M11.8 4.2l.8-.8";

export function ThemeToggle() {
  const other = useTheme() === "dark" ? "light" : "dark";
  const label = `Use the ${other} theme`;
  return (
    <Button kind="quiet" title={label} aria-label={label} onClick={() => setTheme(other)}>
      <Icon path={other === "dark" ? MOON : SUN} />
    </Button>
  );
}
