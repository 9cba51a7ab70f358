// CPU 0 lost its events from 100 to 300 ms, and the log its records from 20 to 50 ms.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { inPanel, lane, MS, redIn, spot } from "./lanes";

const script: Script = async ({ page, screenshot }) => {
  const hatched = async (name: string) => {
    const red = await redIn(page, lane(page, name), 1);
    return red && [red.from, red.to].map((time) => 10 * Math.round(time / MS / 10));
  };
  assert.deepEqual(await hatched("CPU 0"), [100, 300]);
  assert.deepEqual(await hatched("Log"), [20, 50]);
  await page.mouse.click(...(await spot(page, lane(page, "CPU 0 events"), 200 * MS)));
  await inPanel(page, "the kernel's buffer overflowed");
  await page.getByRole("tab", { name: "Log" }).click();
  await inPanel(page, "it failed");
  await screenshot("log");
  await page.getByRole("button", { name: "Some data was lost" }).click();
  await inPanel(page, "hilog-plugin: 3 records: the buffer was full (between 0.020000 s and 0.050000 s)");
  await screenshot("losses");
};

export default script;
