// Two threads wake each other across two CPUs, and a thread of the kernel runs often but briefly.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { inPanel, lane, MS, paintedIn, spot } from "./lanes";

const script: Script = async ({ page, screenshot }) => {
  await page.mouse.click(...(await spot(page, lane(page, "first"), 26 * MS)));
  for (const [waker, time] of [
    ["second (11)", /^at 0\.020.000.000 s/],
    ["first (10)", /^at 0\.010.000.000 s/],
  ] as const) {
    await inPanel(page, time);
    await page.getByRole("tabpanel").getByRole("button", { name: waker }).click();
  }
  await inPanel(page, /^0\.000.000.000 s/);
  await page.getByRole("heading", { name: "Running" }).waitFor();
  await screenshot("wakers");

  assert.deepEqual(await page.locator(".heading .cut").allTextContents(), ["CPUs", "first", "rcu_preempt"]);
  // Nothing is known of CPU 2 before its first switch, and it is idle after its last.
  await page.keyboard.press("Escape");
  const painted = (from: number) => paintedIn(page, lane(page, "CPU 2"), from * MS, (from + 10) * MS);
  assert((await painted(100)) > 0.1 && (await painted(910)) < 0.1, "only the unknown time is hatched");
};

export default script;
