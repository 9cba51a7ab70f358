// tests/workloads/leaky_server.c holds a large cache, and loses a little in leak_session with each request.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { drag, inPanel, lane, spot, viewOf } from "./lanes";

const script: Script<"timeline" | "report"> = async ({ page, given, screenshot }) => {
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

  const hint = await page.locator(".panel-hint").textContent();
  await page.getByPlaceholder("Search slices").fill("leaky");
  await page.waitForURL(/search=leaky.*tab=heap/);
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
