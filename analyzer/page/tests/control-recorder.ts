// A flight recorder ran for 2.5 s and kept its last 100 ms.
import assert from "node:assert/strict";
import { formatDuration } from "../src/shared/format";
import type { Script } from "./harness";

const script: Script<{ ms: number; records: number }> = async ({ page, given }) => {
  await page.getByRole("tab", { name: "Captures" }).click();
  const row = page.getByRole("region", { name: "Finished" }).getByRole("article");
  await row.getByText(formatDuration(given.ms * 1e6), { exact: true }).click();
  const cells = row.getByRole("row", { name: /^puppet/ }).getByRole("cell");
  await cells.first().waitFor();
  assert((await cells.allTextContents()).includes(String(given.records)));
};

export default script;
