// tests/workloads/leaky_server.c holds a large cache, and loses a little in leak_session with each request.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { drag, inPanel, lane, spot, viewOf } from "./lanes";

const script: Script<"timeline" | "report"> = async ({ page, given, screenshot }) => {
  // The leak comes first, and rises to the end. The cache is far larger, and level.
  const curves = page.getByRole("region", { name: "Bytes held by each stack" }).getByRole("button");
  assert.match((await curves.first().textContent()) ?? "", /^leak_session.*46\.9 KiB\+.*\/s$/);
  assert.match((await curves.nth(1).textContent()) ?? "", /^fill_cache.*16\.0 MiBno growth$/);
  const riseOfLastHalf = (row: number) =>
    curves
      .nth(row)
      .locator("path")
      .last()
      .evaluate((line: SVGPathElement) => {
        const [middle, end] = [0.6, 1].map((share) => line.getPointAtLength(line.getTotalLength() * share).y);
        return (middle ?? 0) - (end ?? 0);
      });
  assert((await riseOfLastHalf(0)) > 5 && (await riseOfLastHalf(1)) < 1, "only the leak's curve still rises");
  if (given === "report") {
    await page.getByText("Keeps growing").first().waitFor();
    assert.match((await page.locator(".chart a").first().textContent()) ?? "", /^leak_session.*100/);
    return screenshot("leak-report");
  }
  const [heap, { from, to }] = [lane(page, "Heap"), await viewOf(page)];
  const [weight, margin] = [page.getByRole("combobox", { name: "Weight" }), (to - from) / 500];
  await page.mouse.click(...(await spot(page, heap, to - margin)));
  await page.getByRole("tab", { name: "Heap flame graph", selected: true }).waitFor();
  await page.getByRole("textbox", { name: "Search functions" }).fill("leak_session");
  await inPanel(page, /Matched 100/);
  assert.equal(await weight.inputValue(), "Keeps growing");
  await screenshot("leak");

  await weight.selectOption("Allocations");
  await page.getByRole("tab", { name: "CPU flame graph" }).click();
  await drag(page, await spot(page, heap, from + margin), await spot(page, heap, to / 2));
  await page.getByRole("tab", { name: "Heap flame graph", selected: true }).waitFor();
  assert.equal(await weight.inputValue(), "Allocations");
  await inPanel(page, /^Total [\d,]+ allocations$/);

  const hint = await page.locator(".panel-hint").textContent();
  await page.getByPlaceholder("Search slices").fill("leaky");
  await page.waitForURL(/search=leaky/);
  await page.reload();
  await page.getByRole("tab", { name: "Heap flame graph", selected: true }).waitFor();
  const restored = [
    weight.inputValue(),
    page.getByPlaceholder("Search slices").inputValue(),
    page.locator(".panel-hint").textContent(),
  ];
  assert.deepEqual(await Promise.all(restored), ["Allocations", "leaky", hint]);
};

export default script;
