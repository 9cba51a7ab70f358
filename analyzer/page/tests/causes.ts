// From a late frame or a row of SQL to its cause, and back. The trace is FRAMES of tests/e2e/analyzer.
import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import type { Script } from "./harness";
import { clickSqlRow, drag, inPanel, lane, MS, spot, tableOf, viewOf } from "./lanes";

const selected = async (page: Page, title: string, start: RegExp) => {
  await page.getByRole("heading", { name: title, exact: true }).waitFor();
  await inPanel(page, start);
};

async function following(page: Page): Promise<void> {
  await page.getByRole("button", { name: "Collapse all" }).click();
  await page.getByRole("cell", { name: "Frame 3", exact: true }).click();
  const atFrame = await viewOf(page);
  await page.getByRole("tabpanel").getByRole("button", { name: "hog (20)" }).click();
  await selected(page, "Running", /^0\.301.000.000 s/);
  await lane(page, "hog").waitFor();

  await page.goBack();
  await selected(page, "Frame 3, late", /^0\.300.000.000 s/);
  await lane(page, "hog").waitFor({ state: "detached" });
  assert(Math.abs((await viewOf(page)).from - atFrame.from) < 2, "Back has the view that the frame had");
  await page.goBack();
  await page.getByRole("cell", { name: "Frame 2", exact: true }).click();
  await page.getByRole("button", { name: "decoder (11), in DecodeImage #" }).click();
  await selected(page, "DecodeImage 7", /^0\.190.000.000 s/);

  await page.getByPlaceholder("Search slices").fill("frame 4");
  await page.keyboard.press("Enter");
  await selected(page, "Frame 4, late", /^0\.400.000.000 s/);
  await page.keyboard.press("Escape");
}

async function querying(page: Page): Promise<void> {
  await page.getByRole("button", { name: "Collapse all" }).click();
  const sql = "SELECT ts, dur, name FROM slices WHERE name GLOB 'Measure*Text*'";
  await clickSqlRow(page, sql);
  await selected(page, "Measure[Text][self:5][parent:4]", /^0\.110.000.000 s/);
  await lane(page, "ui").waitFor();

  await page.goBack();
  await page.reload();
  assert.equal(await page.getByRole("textbox", { name: "SQL" }).inputValue(), sql);
  assert.deepEqual(await tableOf(page), [["1110000000", "8000000", "Measure[Text][self:5][parent:4]"]]);
}

async function filtering(page: Page): Promise<void> {
  await page.getByRole("button", { name: "Expand all" }).click();
  await page.keyboard.press("0");
  await drag(page, await spot(page, lane(page, "ui"), 290 * MS), await spot(page, lane(page, "hog"), 350 * MS));
  await page.getByRole("cell", { name: "ui 10" }).first().waitFor();
  await page.getByRole("button", { name: "All processes" }).click();
  await page.getByRole("checkbox", { name: "hog" }).check();
  await page.getByText("in the process hog").waitFor();
  assert.deepEqual(
    (await tableOf(page)).map((row) => [row[0], row[3]]),
    [["hog 20", "40.0 ms"]],
  );
  await page.getByRole("button", { name: "Show all" }).click();
  await page.keyboard.press("Escape");
}

async function scrolling(page: Page): Promise<void> {
  const lanes = page.getByRole("region", { name: "Lanes", exact: true });
  await page.setViewportSize({ width: 1440, height: 560 });
  await lanes.evaluate((element) => element.scrollTo(0, 40));
  await page.waitForURL(/scroll=40/);
  await page.reload();
  await viewOf(page);
  assert.equal(await lanes.evaluate((element) => element.scrollTop), 40);
}

const script: Script = async ({ page, screenshot }) => {
  for (const step of [following, querying, filtering, scrolling]) {
    await step(page);
    await screenshot(`causes-${step.name}`);
  }
};

export default script;
