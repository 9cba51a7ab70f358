// The HTML files of the traces of tests/e2e/page/scripts.rs, and the report on a trace with no stacks.
import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { type Script, WIDTHS } from "./harness";
import { fitsAtEachWidth } from "./lanes";

/** Whether all of an element's text is on the screen, and none is cut by it or by what holds it. */
function isReadable(page: Page, text: string): Promise<boolean> {
  return page.getByText(text, { exact: true }).evaluate((element) => {
    const { right, top, height } = element.getBoundingClientRect();
    return (
      element.scrollWidth <= element.clientWidth && document.elementFromPoint(right - 2, top + height / 2) === element
    );
  });
}

async function compared({ page, screenshot }: Parameters<Script>[0]): Promise<void> {
  await page.getByText("Total 200 ms → 300 ms (+100 ms)").waitFor();
  await page.getByText("divided by 2.00").waitFor();
  await screenshot("diff");
  // The widest box of the second row is `main` of shop.py, which has grown, and the last is as it was.
  const graph = page.getByLabel("Flame graph", { exact: true });
  const redness = (share: number) =>
    graph.evaluate((canvas: HTMLCanvasElement, share) => {
      const [red = 0, , blue = 0] = canvas.getContext("2d")?.getImageData(canvas.width * share, 22, 1, 1).data ?? [];
      return red - blue;
    }, share);
  assert((await redness(0.3)) > 60 && Math.abs(await redness(0.95)) < 5, "only what grew is red");
  await page.getByRole("button", { name: "parse +100 ms" }).click();
  await page.getByText("Matched 50.0 ms → 150 ms (+100 ms)").waitFor();
  await fitsAtEachWidth(page, ".flame-bar > *");
}

const script: Script<"report" | "diff" | "no stacks"> = async (context) => {
  const { page, given, screenshot } = context;
  if (given === "diff") return compared(context);
  if (given === "no stacks") {
    await page.getByRole("region", { name: "Slices" }).getByRole("cell", { name: "55.0 ms" }).first().waitFor();
    return assert.deepEqual(await page.getByRole("tab").allTextContents(), ["Latency"]);
  }
  const press = (name: string) => page.getByRole("button", { name, exact: true }).click();
  const bars = (title: string) => page.getByRole("region", { name: title }).getByRole("link");
  await page.getByText("25.0% is truncated: the interpreter was switching frames.").waitFor();
  assert.deepEqual(await bars("Containers and services").allTextContents(), [
    "shop.service 60.00%120 ms",
    "container c0ffeec0ffee 40.00%80.0 ms",
  ]);
  assert.deepEqual(await bars("Libraries").locator(".cut").allTextContents(), ["[no binary]", "shop.py"]);
  await screenshot("scripts-overview");
  await bars("Containers and services").first().click();
  await page.getByRole("region", { name: "Truncated stacks" }).waitFor({ state: "detached" });

  await page.getByRole("tab", { name: "Sample table" }).click();
  for (const width of WIDTHS) {
    await page.setViewportSize({ width, height: 900 });
    for (const method of ["::_M_insert_unique", "::_M_erase"])
      assert(await isReadable(page, method), `${method} at ${width}`);
  }
  await screenshot("scripts-table");
  await page.getByLabel("Filter rows").fill("/(/");
  await page.getByText(/^Not a regular expression/).waitFor();
  await page.getByLabel("Filter rows").fill("parse");
  await press("By line");
  await press("Line");
  await page.reload();
  await page.getByText("2 of").waitFor();
  assert.deepEqual(await page.locator("tbody td:nth-child(5)").allTextContents(), ["shop.py:9", "shop.py:10"]);

  await page.getByRole("link", { name: "parse" }).first().click();
  await press("Source");
  await page.getByRole("row", { name: /^80\.00% 80\.00% 9 split\(text\)/ }).waitFor();
  await screenshot("scripts-source");
  await page.goBack();
  await page.goBack();
  assert.equal(await page.getByLabel("Filter rows").inputValue(), "parse");
};

export default script;
