// A thread, a slice and a counter are named in HTML. Each place that shows one shows its very characters.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { inPanel, lane, MS, spot } from "./lanes";

const script: Script<{ thread: string; name: string }> = async ({ page, given: { thread, name } }) => {
  const shows = async (waiting: Promise<void>) => {
    await waiting;
    assert.equal(await page.locator("img").count(), 0);
  };
  await shows(lane(page, name).waitFor());
  await shows(inPanel(page, `blocked on ${thread}`));
  const slice = await spot(page, lane(page, thread), 210 * MS, 26);
  await page.mouse.move(...slice);
  await shows(page.getByRole("tooltip").getByText(name).waitFor());
  await page.mouse.click(...slice);
  await shows(page.getByRole("heading", { name }).waitFor());
  await page.keyboard.press("m");
  await page.getByRole("tab", { name: "CPU by thread" }).waitFor();
  await shows(inPanel(page, thread));
  await page.getByRole("tab", { name: "Slices" }).click();
  await shows(inPanel(page, "<img/src=x/onerror"));
  await page.getByRole("tab", { name: "SQL" }).click();
  await page.getByRole("button", { name: "Run" }).click();
  await shows(inPanel(page, name));
};

export default script;
