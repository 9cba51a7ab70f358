import { useState } from "preact/hooks";
import { Button, TextInput } from "../../shared";
import { control } from "../api";
import { useAction, usePolled } from "../hooks";
import { Confirm, Dialog, Failure, IconButton, onEnter } from "../parts";
import type { Saved } from "../types";
import type { Draft } from "./draft";

interface DialogProps {
  draft: Draft;
  onClose: () => void;
}

function OpenDialog({ draft, onClose }: DialogProps) {
  const saved = usePolled<Saved[]>("configs");
  const action = useAction();
  const open = async (name: string) => {
    draft.load({ text: await control<string>("GET", "configs/file", { query: { name } }), file: name });
    onClose();
  };
  // The server decodes the file, whatever an editor saved it as.
  const upload = async (file: File) =>
    open((await control<Saved>("PUT", "configs/file", { query: { name: file.name }, body: file })).name);
  const remove = (name: string) => control("DELETE", "configs/file", { query: { name } }).then(saved.refresh);
  const row = ({ name, path }: Saved) => (
    <div key={name} class="ct-row ct-item">
      <span class="ct-grow ct-clip" title={path}>
        {name}
      </span>
      <Button aria-label={`Open ${name}`} onClick={() => action.run(() => open(name))}>
        Open
      </Button>
      <Confirm
        question={`Delete ${name}?`}
        consequence={`The file ${path} is deleted.`}
        verb="Delete"
        onConfirm={() => action.run(() => remove(name))}
        trigger={(ask) => <IconButton icon="trash" label={`Delete ${name}`} onClick={ask} />}
      />
    </div>
  );
  const uploadButton = (
    <label class="button ct-file">
      Add a file…
      <input
        type="file"
        onChange={({ currentTarget }) => {
          const file = currentTarget.files?.[0];
          if (file) action.run(() => upload(file).finally(saved.refresh));
          currentTarget.value = "";
        }}
      />
    </label>
  );
  return (
    <Dialog title="Saved configs" actions={uploadButton} onClose={onClose}>
      <div class="ct-card">
        {saved.data?.map(row)}
        {saved.data?.length === 0 && <div class="ct-empty">No config has been saved yet.</div>}
      </div>
      <Failure error={action.error ?? saved.error} />
    </Dialog>
  );
}

function SaveDialog({ draft, onClose }: DialogProps) {
  const saved = usePolled<Saved[]>("configs");
  const [name, setName] = useState(draft.file);
  const action = useAction();
  const replace = saved.data?.some((it) => [name.trim(), `${name.trim()}.pbtxt`].includes(it.name)) ?? false;
  const save = () =>
    action.run(async () => {
      const body = new Blob([draft.text]);
      const saved = await control<Saved>("PUT", "configs/file", { query: { name, replace }, body });
      draft.set({ file: saved.name, safeText: draft.text });
      onClose();
    });
  const button = (
    <Button kind="primary" disabled={!name.trim() || action.isBusy} onClick={save}>
      {replace ? "Replace" : "Save"}
    </Button>
  );
  return (
    <Dialog title="Save the config" actions={button} onClose={onClose}>
      <div class="ct-row">
        <TextInput class="ct-grow" label="File name" value={name} onValue={setName} onKeyDown={onEnter(save)} />
      </div>
      <p class="muted">
        It goes in <code>configs</code> under <code>HIPROFILER_HOME</code>, and <code>hiprofiler_cmd -c</code> takes it
        as it is.
      </p>
      <Failure error={action.error} />
    </Dialog>
  );
}

export function SavedConfigs({ draft }: { draft: Draft }) {
  const [shown, show] = useState<"open" | "save">();
  const close = () => show(undefined);
  return (
    <>
      <span class="muted ct-clip">{draft.file}</span>
      <Button disabled={!draft.undo} onClick={draft.undo}>
        Undo
      </Button>
      <Button onClick={() => show("open")}>Open…</Button>
      <Button onClick={() => show("save")}>Save…</Button>
      {shown === "open" && <OpenDialog draft={draft} onClose={close} />}
      {shown === "save" && <SaveDialog draft={draft} onClose={close} />}
    </>
  );
}
