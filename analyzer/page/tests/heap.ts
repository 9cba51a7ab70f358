// tests/workloads/churn.c leaks 800 KiB in leak_malloc and 640 KiB in leak_calloc.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { drag, inPanel, lane, spot, viewOf } from "./lanes";

const script: Script = async ({ page, screenshot }) => {
  const [heap, { from, to }] = [lane(page, "Heap"), await viewOf(page)];
  const margin = (to - from) / 500;
  await drag(page, await spot(page, heap, from + margin), await spot(page, heap, to - margin));
  await page.getByRole("tab", { name: "Heap flame graph", selected: true }).waitFor();
  await page.getByRole("combobox", { name: "Weight" }).selectOption("Bytes still held");
  await page.getByRole("textbox", { name: "Search functions" }).fill("leak_calloc");
  await inPanel(page, /Matched .* 640 KiB/);
  await screenshot("heap");
  await page.mouse.move(...(await spot(page, heap, to - margin)));
  assert.match((await page.getByRole("tooltip").textContent()) ?? "", /1\.4\d MiBHeap/);
};

export default script;
