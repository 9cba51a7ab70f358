// Every view of a report on the workload `spin`, whose time splits 50 : 30 : 20.
import assert from "node:assert/strict";
import type { Locator } from "playwright-core";
import type { Script } from "./harness";

/** The percentages in an element's text. */
async function shares(locator: Locator): Promise<number[]> {
  return [...(await locator.innerText()).matchAll(/([\d.]+)%/g)].map(([, share]) => Number(share));
}

function near(found: number | undefined, wanted: number, within: number): void {
  assert.ok(found !== undefined && Math.abs(found - wanted) <= within, `${found} is not near ${wanted}`);
}

const script: Script<{ heavy: number; burn: number }> = async ({ page, given, screenshot }) => {
  const card = (name: string | RegExp) => page.getByRole("region", { name });
  const press = (name: string) => page.getByRole("button", { name, exact: true }).click();
  const open = (name: string) => page.getByRole("tab", { name }).click();

  assert.match(await card("Functions").getByRole("link").first().innerText(), /^burn/);
  for (const chart of ["Libraries", "Processes", "Threads"]) {
    const top = card(chart).getByRole("link").first();
    assert.match(await top.innerText(), /^spin/);
    near((await shares(top))[0], 100, 10);
  }
  await screenshot("report-overview");

  await open("Sample table");
  await page.getByLabel("Filter rows").fill("/^(heavy|medium|light)$/");
  await page.getByRole("status").getByText(/^3 of/).waitFor();
  const names = () => page.locator("main tbody .name").allInnerTexts();
  await press("Total");
  assert.deepEqual(await names(), ["heavy", "medium", "light"]);
  near((await shares(page.locator("main tbody tr").first().locator("td").nth(1)))[0], given.heavy, 0.006);
  await press("Function");
  assert.deepEqual(await names(), ["heavy", "light", "medium"]);
  await page.getByLabel("Filter rows").fill("");
  await press("By line");
  await page.locator("main tbody tr").first().getByText("spin.c:").waitFor();
  await screenshot("report-table");

  await open("Flame graph");
  const [graph, search] = [page.getByLabel("Flame graph", { exact: true }), page.getByLabel("Search functions")];
  await search.fill("HEAVY");
  near((await shares(page.getByText(/^Matched/)))[0], given.heavy, 0.06);
  await screenshot("report-flame");
  await search.press("Enter");
  await page.locator(".flame-zoomed").getByText("heavy").waitFor();
  await press("Reset zoom");
  await search.fill("");
  await press("Bottom-up");
  await graph.hover({ position: { x: 20, y: 30 } });
  await page.getByRole("tooltip").getByText("burn").waitFor();
  await graph.click({ position: { x: 20, y: 30 } });
  await press("Open function");

  await card("Callers").waitFor();
  assert.deepEqual((await card("Callers").locator("tbody .name").allInnerTexts()).slice(0, 3), [
    "heavy",
    "medium",
    "light",
  ]);
  near((await shares(card("Callers").locator("tbody tr").first()))[0], 50, 4);
  near((await shares(page.locator(".subject")))[1], given.burn, 0.006);
  await screenshot("report-callers");
  await card("Callers").locator("tbody .name").first().click();
  await page.locator(".subject").getByText("heavy").first().waitFor();
  assert.equal(await card("Callees").locator("tbody .name").first().innerText(), "burn");
  await card("Callees").locator("tbody .name").first().click();
  await page.locator(".subject").getByText("burn").first().waitFor();

  await press("Source");
  await card(/spin\.c$/)
    .getByRole("button", { name: "Go to the hottest" })
    .click();
  assert.match(await page.locator("tr:focus").innerText(), /while \(n--\)|x = x \*|__asm__/);
  await screenshot("report-source");

  await press("Disassembly");
  await page.getByRole("columnheader", { name: "Instruction" }).waitFor();
  const totals = await page.locator("main td.share:nth-child(2)").allInnerTexts();
  near(
    totals.reduce((sum, text) => sum + (Number.parseFloat(text) || 0), 0),
    100,
    0.2,
  );
  await page.getByRole("button", { name: "↑ back" }).first().click();
  await page.locator("tr:focus .target").waitFor();
  await screenshot("report-disassembly");

  await page.goBack();
  await page.getByRole("columnheader", { name: "Line" }).waitFor();
  await open("Flame graph");
  await page.locator(".flame-zoomed").getByText("burn").waitFor();
  await press("On and off CPU");
  await search.fill("heavy");
  await page.getByText(/^Matched/).waitFor();
  await press("Allocated");
  await page.getByText("No match", { exact: true }).waitFor();
  await search.fill("main");
  await page.getByText(/^Matched.* KiB$/).waitFor();
};

export default script;
