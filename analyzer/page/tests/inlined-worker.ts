// The report on tests/workloads/inlined_worker.c.
import assert from "node:assert/strict";
import type { Script } from "./harness";

const script: Script = async ({ page, screenshot }) => {
  await page.getByRole("button", { name: "Allocated", exact: true }).click();
  await page.getByRole("region", { name: "Held over time" }).waitFor();
  assert.match(
    (await page.getByRole("region", { name: "Threads" }).getByRole("link").first().textContent()) ?? "",
    /^worker .*8\.00 MiB$/,
  );

  await page.getByRole("button", { name: "On CPU" }).click();
  await page.getByRole("tab", { name: "Sample table" }).click();
  await page.getByRole("link", { name: "crunch" }).click();
  await page.getByRole("button", { name: "Disassembly" }).click();
  await page.getByRole("columnheader", { name: "Self, with inlined calls" }).waitFor();
  const share = async (title: RegExp) =>
    Number.parseFloat(await page.locator(".figure", { hasText: title }).locator("dd").innerText());
  const shares = await page.locator("td.share:first-child").allInnerTexts();
  const inListing = shares.reduce((sum, text) => sum + (Number.parseFloat(text) || 0), 0);
  const [own, total] = [await share(/with inlined/), await share(/^Total/)];
  assert(own > 50 && Math.abs((100 * own) / total - inListing) < 0.2, `${own}% of ${total}% is not ${inListing}%`);
  await screenshot("inlined");
};

export default script;
