// The small pieces that the control page is made of.
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Button, Icon, Notice } from "../shared";

export const ICONS = {
  add: "M8 3v10M3 8h10",
  check: "M3.5 8.5l3 3 6-7",
  chevron: "M6 3.5L10.5 8 6 12.5",
  close: "M4 4l8 8M12 4l-8 8",
  download: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M3 13.5h10",
  trash: "M3 4.5h10M6.3 4.5v-2h3.4v2M4.3 4.5l.6 9h6.2l.6-9",
  upload: "M8 10.5v-8M4.8 5.5L8 2.3l3.2 3.2M3 13.5h10",
};

interface Children {
  children?: ComponentChildren;
}

export function Section({ title, aside, children }: Children & { title: string; aside?: ComponentChildren }) {
  return (
    <section class="ct-section" aria-label={title}>
      <div class="ct-row ct-section-head">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

export function Badge({ tone = "plain", children }: Children & { tone?: "plain" | "accent" | "warning" | "danger" }) {
  return <span class={`ct-badge ${tone}`}>{children}</span>;
}

/** The server's messages begin in lower case, as they do in a terminal. */
export function sentence(text: string): string {
  return text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
}

export function Failure({ error, onRetry }: { error?: string; onRetry?: () => void }) {
  if (!error) return null;
  return (
    <Notice kind="error">
      <div class="ct-row">
        <span class="ct-grow">{sentence(error)}</span>
        {onRetry && <Button onClick={onRetry}>Try again</Button>}
      </div>
    </Notice>
  );
}

export function Waiting({ children }: Children) {
  return (
    <div class="ct-empty" role="status">
      <span class="ct-spinner" /> {children}
    </div>
  );
}

export function IconButton({ icon, label, onClick }: { icon: keyof typeof ICONS; label: string; onClick: () => void }) {
  return (
    <Button kind="quiet" title={label} aria-label={label} onClick={onClick}>
      <Icon path={ICONS[icon]} size={14} />
    </Button>
  );
}

interface DialogProps extends Children {
  title: string;
  actions?: ComponentChildren;
  isWide?: boolean;
  onClose: () => void;
}

export function Dialog({ title, actions, isWide, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} class={`ct-dialog ${isWide ? "wide" : ""}`} aria-label={title} onClose={onClose}>
      <h2>{title}</h2>
      <div class="ct-dialog-body">{children}</div>
      <div class="ct-row ct-dialog-actions">
        <Button onClick={onClose}>Cancel</Button>
        {actions}
      </div>
    </dialog>
  );
}

interface ConfirmProps {
  question: string;
  consequence: string;
  verb: string;
  onConfirm: () => void;
  /** Draws what asks the question. */
  trigger: (ask: () => void) => ComponentChildren;
}

/** Asks before something that cannot be undone. */
export function Confirm({ question, consequence, verb, onConfirm, trigger }: ConfirmProps) {
  const [isAsking, setAsking] = useState(false);
  const confirm = () => {
    setAsking(false);
    onConfirm();
  };
  const action = (
    <Button kind="danger" onClick={confirm}>
      {verb}
    </Button>
  );
  return (
    <>
      {trigger(() => setAsking(true))}
      {isAsking && (
        <Dialog title={question} actions={action} onClose={() => setAsking(false)}>
          <p>{consequence}</p>
        </Dialog>
      )}
    </>
  );
}

interface DropZoneProps extends Children {
  label: string;
  accept?: string;
  onFile: (file: File) => void;
}

/** Takes a file that is dropped on it, or chosen after a click. */
export function DropZone({ label, accept, onFile, children }: DropZoneProps) {
  const [isOver, setOver] = useState(false);
  const take = (files?: FileList | null) => files?.[0] && onFile(files[0]);
  const follow = (over: boolean) => (event: DragEvent) => {
    event.preventDefault();
    setOver(over);
    if (event.type === "drop") take(event.dataTransfer?.files);
  };
  return (
    <label
      class={`ct-drop ${isOver ? "over" : ""}`}
      onDragOver={follow(true)}
      onDragLeave={follow(false)}
      onDrop={follow(false)}
    >
      <Icon path={ICONS.upload} size={20} />
      <span>
        <strong>{label}</strong>
        <span class="muted">{children}</span>
      </span>
      <input
        type="file"
        accept={accept}
        aria-label={label}
        onChange={({ currentTarget }) => {
          take(currentTarget.files);
          currentTarget.value = "";
        }}
      />
    </label>
  );
}

interface FoldProps extends Children {
  label: string;
  summary: ComponentChildren;
  actions?: ComponentChildren;
  /** Shown even while it is folded. */
  notice?: ComponentChildren;
  startsOpen?: boolean;
}

/** A row of a list, which unfolds. */
export function Fold({ label, summary, actions, notice, startsOpen = false, children }: FoldProps) {
  const [isOpen, setOpen] = useState(startsOpen);
  return (
    <article class="ct-fold" aria-label={label}>
      <div class="ct-row ct-fold-head">
        <button type="button" class="ct-fold-toggle" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          <Icon path={ICONS.chevron} size={12} />
          {summary}
        </button>
        {actions}
      </div>
      {notice}
      {isOpen && <div class="ct-fold-body">{children}</div>}
    </article>
  );
}

export function onEnter(act: () => void) {
  return (event: KeyboardEvent) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    act();
  };
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
