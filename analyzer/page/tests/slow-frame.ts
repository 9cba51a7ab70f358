// Finds the demo's slow frame by its colour, and reaches its function in two clicks.
import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import type { Script } from "./harness";
import { drag, inPanel, lane, redIn, spot, viewOf } from "./lanes";

/** The percentage of the flame graph that passes through a function. */
async function shareOf(page: Page, name: string): Promise<number> {
  await page.getByRole("textbox", { name: "Search functions" }).fill(name);
  const verdict = await page.getByText(/^(Matched|No match)/).textContent();
  return Number(/([\d.]+)%/.exec(verdict ?? "")?.[1] ?? 0);
}

const script: Script<{ pid: number; frame: number; culprit: string }> = async ({ page, given, screenshot }) => {
  // Other tests' demos are in the trace too.
  await page.getByRole("button", { name: "All processes" }).click();
  await page.getByRole("checkbox", { name: new RegExp(`\\D${given.pid}$`) }).check();
  await page.keyboard.press("Escape");
  await page.getByRole("button", { name: "Expand all" }).click();
  const frames = lane(page, "Frames");
  const red = await redIn(page, frames);
  assert(red, "a frame is red");

  await page.mouse.click(...(await spot(page, frames, (red.from + red.to) / 2)));
  await page.getByRole("heading", { name: `Frame ${given.frame}, late` }).waitFor();
  await inPanel(page, "running: too much work");
  await page.locator(".facts strong").first().waitFor();
  await screenshot("slow-frame");
  await page.getByRole("combobox", { name: "Weight" }).selectOption("On the CPU");
  assert((await shareOf(page, given.culprit)) > 80, "the frame's graph is mostly its culprit");

  await page.getByRole("button", { name: "Select its range" }).click();
  await page.getByRole("tab", { name: "CPU flame graph", selected: true }).waitFor();
  assert((await shareOf(page, given.culprit)) > 80, "so is the graph of its range");
  const ruler = page.locator(".ruler");
  const { from, to } = await viewOf(page);
  await drag(
    page,
    await spot(page, ruler, from + (to - from) / 200),
    await spot(page, ruler, red.from - (to - from) / 200),
  );
  await page.getByText(/from 0\.00/).waitFor();
  assert.equal(await shareOf(page, given.culprit), 0, "the time before the frame has none of it");

  await page.getByRole("tab", { name: "Receipts" }).click();
  await page.getByRole("heading", { name: "hiperf-plugin" }).waitFor();
  await screenshot("receipts");
};

export default script;
