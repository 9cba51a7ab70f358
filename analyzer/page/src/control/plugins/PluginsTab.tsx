import { useState } from "preact/hooks";
import { Button, Notice } from "../../shared";
import { control } from "../api";
import { useAction } from "../hooks";
import { Confirm, DropZone, Failure, Fold, IconButton, Section, sentence } from "../parts";
import type { Plugin, PluginList } from "../types";
import { GrantReview, Phrases, review, type Upload } from "./GrantReview";

interface Props {
  device: string;
  list: PluginList;
  onChange: () => void;
  onRecord: (name: string) => void;
}

export function PluginsTab({ device, list, onChange, onRecord }: Props) {
  const [upload, setUpload] = useState<Upload>();
  const [installed, setInstalled] = useState<string>();
  const action = useAction();
  const take = (chosen: File) =>
    action.run(async () => {
      // A copy, so that a rebuild of the file cannot come between the review and the grant.
      const file = new File([await chosen.arrayBuffer()], chosen.name);
      setInstalled(undefined);
      setUpload({ file, first: await review(device, file) });
    });
  const remove = (name: string) =>
    action.run(async () => {
      await control("DELETE", "plugins", { query: { device, name } });
      setInstalled(undefined);
      onChange();
    });
  const finish = (name: string) => {
    setUpload(undefined);
    setInstalled(name);
    onChange();
  };

  const row = (plugin: Plugin) => {
    const { name, version, description, digest, built_in, signer, source, disabled, allowed, withheld } = plugin;
    const summary = (
      <>
        <strong class="ct-name">{name}</strong>
        <span class="muted ct-grow ct-clip">{description}</span>
        {signer && <span class="muted">signed by {signer}</span>}
        <span class="muted">{disabled ? "disabled" : version}</span>
      </>
    );
    const actions = (
      <>
        {!plugin.is_unwinder && !disabled && <Button onClick={() => onRecord(name)}>Record</Button>}
        {built_in ? (
          <span class="ct-no-icon" />
        ) : (
          <Confirm
            question={`Remove ${name}?`}
            consequence="The daemon forgets the plugin and its grant. Captures that are running keep it."
            verb="Remove"
            onConfirm={() => remove(name)}
            trigger={(ask) => <IconButton icon="trash" label={`Remove ${name}`} onClick={ask} />}
          />
        )}
      </>
    );
    return (
      <Fold key={name} label={name} summary={summary} actions={actions}>
        {disabled && <Notice kind="warning">{sentence(disabled)}</Notice>}
        <Phrases title="It is allowed to" phrases={allowed} />
        <Phrases title="It asks for more, and is not allowed to" phrases={withheld} />
        {source && <p class="muted">From {source}</p>}
        <p class="mono muted">sha256 {digest}</p>
      </Fold>
    );
  };
  const own = list.plugins.filter((plugin) => !plugin.built_in);
  return (
    <>
      <DropZone label="Upload a plugin" accept=".wasm" onFile={take}>
        Drop the .wasm file that <code>hiprofiler plugin build</code> wrote, or click to choose it. You review its
        grants first.
      </DropZone>
      <Failure error={action.error} />
      {installed && <Notice>Installed {installed}.</Notice>}
      {list.warnings.map((warning) => (
        <Notice key={warning} kind="warning">
          {sentence(warning)}
        </Notice>
      ))}
      {own.length > 0 && (
        <Section title="Installed">
          <div class="ct-card">{own.map(row)}</div>
        </Section>
      )}
      <Section title="Built in">
        <div class="ct-card">{list.plugins.filter((plugin) => plugin.built_in).map(row)}</div>
      </Section>
      {upload && (
        <GrantReview device={device} upload={upload} onInstalled={finish} onClose={() => setUpload(undefined)} />
      )}
    </>
  );
}
