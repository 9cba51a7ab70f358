// The mouse and the keys, on the trace FRAMES of tests/e2e/analyzer.
import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import type { Script } from "./harness";
import { drag, inPanel, lane, MS, settle, spot, tableOf, viewOf } from "./lanes";

async function moving(page: Page): Promise<void> {
  const whole = await viewOf(page);
  const [x, y] = await spot(page, lane(page, "ui"), 300 * MS);
  await page.mouse.move(x, y);
  const after = async (action: Promise<void>) => {
    await action;
    const { from, to } = await viewOf(page);
    return { from, span: to - from };
  };
  const near = await after(page.keyboard.press("w"));
  assert(near.span < whole.to - whole.from, "W zooms in");
  assert(
    Math.abs((await spot(page, lane(page, "ui"), 300 * MS))[0] - x) < 20,
    "the time under the pointer stays there",
  );
  await page.keyboard.down("Control");
  const nearer = await after(page.mouse.wheel(0, -100));
  await page.keyboard.up("Control");
  assert(nearer.span < near.span, "Ctrl and the wheel zoom in");
  const right = await after(page.keyboard.press("d"));
  assert(right.from > nearer.from && Math.abs(right.span - nearer.span) < 1, "D pans to the right");
  const left = await after(page.keyboard.press("a"));
  assert(left.from < right.from, "A pans to the left");

  await page.waitForURL(new RegExp(`from=${Math.floor(left.from)}&`));
  await page.reload();
  assert(Math.abs((await viewOf(page)).from - left.from) < 2, "a reload keeps the view");
  assert((await after(page.keyboard.press("s"))).span > left.span + 2, "S zooms out");
  await page.keyboard.press("0");
  assert.deepEqual(await viewOf(page), whole);
}

async function pointing(page: Page): Promise<void> {
  for (const [time, value] of [
    [300, "3"],
    [570, "5"],
  ] as const) {
    await page.mouse.move(...(await spot(page, lane(page, "Dirty"), time * MS)));
    await page.getByRole("tooltip").getByText(value, { exact: true }).waitFor();
  }
  await page.mouse.click(...(await spot(page, lane(page, "ui"), 215 * MS, 8)));
  await inPanel(page, "Sleeping");
  await page.getByRole("button", { name: "decoder (11)" }).click();
  await inPanel(page, "Running");
  await page.mouse.click(...(await spot(page, lane(page, "ui"), 114 * MS, 44)));
  await inPanel(page, "lines=7");
  await page.keyboard.press("ArrowLeft");
  await inPanel(page, "Measure[List][self:4][parent:1]");
}

async function selecting(page: Page): Promise<void> {
  await page.keyboard.press("m");
  await page.getByText("10.0 ms from 0.100").waitFor();
  await drag(page, await spot(page, lane(page, "ui"), 260 * MS), await spot(page, lane(page, "ui"), 380 * MS));
  await page.getByText("in the thread ui").waitFor();
  const [own, ...others] = await tableOf(page);
  assert.deepEqual([own?.[0], own?.[4], others], ["ui 10", "40.0 ms", []]);
  await page.getByRole("button", { name: "Widen to all" }).click();
  await inPanel(page, "hog");
  await page.getByRole("tab", { name: "Slices" }).click();
  await inPanel(page, "OnVsyncEvent");
  assert.deepEqual(
    (await tableOf(page)).map((row) => row.slice(1, 4)),
    [
      ["120 ms", "120 ms", "1"],
      ["42.0 ms", "42.0 ms", "1"],
    ],
  );
}

async function arranging(page: Page): Promise<void> {
  await page.getByRole("button", { name: "Pin decoder" }).click();
  await page.getByRole("button", { name: "Collapse all" }).click();
  await lane(page, "ui").waitFor({ state: "detached" });
  await page.getByRole("region", { name: "Pinned lanes" }).getByText("decoder").waitFor();

  await page.keyboard.press("/");
  await page.keyboard.type("measure");
  await page.keyboard.press("Enter");
  await inPanel(page, "Measure[List]");
  await lane(page, "ui").waitFor();
  await page.keyboard.press("Enter");
  await inPanel(page, "Measure[Text]");
  await page.getByText("2 of 2").waitFor();
  await page.keyboard.press("Escape");

  await page.getByRole("button", { name: "All processes" }).click();
  await page.getByRole("checkbox", { name: "hog" }).check();
  await lane(page, "ui").waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Show all" }).click();
  await page.keyboard.press("Escape");
}

async function querying(page: Page): Promise<void> {
  await page.getByRole("tab", { name: "SQL" }).click();
  const box = page.getByRole("textbox", { name: "SQL" });
  await box.fill("DELETE FROM thread");
  await box.press("Control+Enter");
  await inPanel(page, "a trace is read-only");
  await box.fill("SELECT ts, dur, name, 9007199254740993 FROM slices WHERE name GLOB 'Decode*'");
  await page.getByRole("button", { name: "Run" }).click();
  assert.deepEqual(await tableOf(page), [["1190000000", "39000000", "DecodeImage 7", "9007199254740993"]]);
  await page.getByRole("cell", { name: "DecodeImage 7" }).click();
  const { from, to } = await viewOf(page);
  assert(from > 150 * MS && from < 190 * MS && to > 229 * MS && to < 270 * MS, "a row leads to its time");
}

const script: Script = async ({ page, allowError, screenshot }) => {
  allowError(/status of 400/);
  await settle(page);
  for (const step of [moving, pointing, selecting, arranging, querying]) {
    await step(page);
    await screenshot(`timeline-${step.name}`);
  }
};

export default script;
