// The trace of tests/e2e/page/scripts.rs, whose `parse` takes 50 ms in the first 400 and 150 ms in the next.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { drag, fitsAtEachWidth, inPanel, MS, spot, tableOf } from "./lanes";

const script: Script = async ({ page, screenshot }) => {
  const [search, find] = [page.getByPlaceholder("Search slices"), page.getByLabel("Search functions")];
  // By their samples alone, `bank` would come between the other two.
  await page.locator(".lane-service").first().waitFor();
  assert.deepEqual(await page.locator(".lane-title:has(.lane-service)").allTextContents(), [
    "shop7shop.service",
    "index8shop.service",
    "bank9container c0ffeec0ffee",
  ]);
  await search.fill("deep");
  await page.locator(".search output").getByText("100").waitFor();
  await search.press("Enter");
  await inPanel(page, "the interpreter was switching frames");
  await search.fill("parse");
  await search.press("Enter");
  await inPanel(page, "/srv/shop.py:9");
  await screenshot("sample");
  await search.press("Escape");

  await page.getByRole("tab", { name: "Latency" }).click();
  await inPanel(page, "Histograms");
  assert.deepEqual((await tableOf(page)).at(-1)?.slice(0, 5), [
    "scripts: reply",
    "100",
    "~512 B",
    "~4.00 KiB",
    "~4.00 KiB",
  ]);

  await page.getByRole("tab", { name: "CPU flame graph" }).click();
  await inPanel(page, "20.0% is truncated: the interpreter was switching frames.");
  await page.getByRole("button", { name: "All processes" }).click();
  await page.getByRole("checkbox", { name: "shop.service 2 processes" }).check();
  await screenshot("services");
  await page.keyboard.press("Escape");
  await inPanel(page, "Total 340 ms");
  assert.equal(await page.getByRole("region", { name: "Truncated stacks" }).count(), 0);
  await page.goBack();
  await inPanel(page, "Total 500 ms");

  await find.fill("/pars(e/");
  await inPanel(page, /^Not a regular expression/);
  await page.getByRole("button", { name: "Bottom-up" }).click();
  await find.fill("parse");
  await find.press("Enter");
  await page.waitForURL(/zoom=/);
  await page.reload();
  await page.locator(".flame-zoomed").getByText("40.0% · 200 ms").waitFor();
  await page.getByRole("button", { name: "Bottom-up", pressed: true }).waitFor();
  assert.equal(await find.inputValue(), "parse");
  await fitsAtEachWidth(page, ".flame-bar > *, .toolbar .button");
  await screenshot("flame");

  const ruler = page.locator(".ruler");
  const select = async (from: number, to: number) =>
    drag(page, await spot(page, ruler, from * MS), await spot(page, ruler, to * MS));
  await select(300, -2);
  await page.getByRole("button", { name: "Compare" }).click();
  await inPanel(page, "Now select the range");
  await select(350, 702);
  await inPanel(page, "Matched 50.0 ms → 150 ms (+100 ms)");
  assert.deepEqual(await page.getByRole("region", { name: "Largest changes" }).getByRole("button").allTextContents(), [
    "parse +100 ms",
  ]);
  await find.fill("");
  await screenshot("compare");
};

export default script;
