// Finds things on the timeline as a user does: by a lane's name, by a time on the ruler, and by colour.
import assert from "node:assert/strict";
import type { Locator, Page } from "playwright-core";
import { WIDTHS } from "./harness";

export const MS = 1e6;

/** Waits until all that is on the screen has been fetched and drawn. */
export async function settle(page: Page): Promise<void> {
  const frames = () =>
    page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
  await frames();
  await page.locator('.status[aria-busy="false"]').waitFor({ state: "attached" });
  await frames();
}

export async function viewOf(page: Page): Promise<{ from: number; to: number }> {
  await settle(page);
  return page.locator(".ruler").evaluate(({ dataset }) => ({ from: Number(dataset.from), to: Number(dataset.to) }));
}

/** The name of the first row that is called so and is no group's heading. */
export function lane(page: Page, name: string): Locator {
  return page.locator(".lane-name:not(.heading)", { has: page.getByText(name, { exact: true }) }).first();
}

async function boxOf(locator: Locator) {
  const box = await locator.boundingBox();
  if (!box) throw new Error(`${locator} is not shown`);
  return box;
}

/** The place on the screen of a time in a row, `down` pixels under the row's top. */
export async function spot(page: Page, row: Locator, time: number, down = 12): Promise<[number, number]> {
  const { from, to } = await viewOf(page);
  const [ruler, name] = [await boxOf(page.locator(".ruler canvas")), await boxOf(row)];
  return [ruler.x + ((time - from) / (to - from)) * ruler.width, name.y + down];
}

export async function drag(page: Page, from: [number, number], to: [number, number]): Promise<void> {
  await page.mouse.move(...from);
  await page.mouse.down();
  await page.mouse.move(...to, { steps: 3 });
  await page.mouse.up();
}

/** The times at which a row is painted red, from the first to the last. */
export async function redIn(page: Page, row: Locator, down = 5): Promise<{ from: number; to: number } | undefined> {
  const [{ from, to }, [, y]] = [await viewOf(page), await spot(page, row, 0, down)];
  const shares = await page
    .getByRole("region", { name: "Lanes", exact: true })
    .locator("canvas")
    .evaluate((canvas: HTMLCanvasElement, y) => {
      const pixels =
        canvas.getContext("2d")?.getImageData(0, y - canvas.getBoundingClientRect().top, canvas.width, 1).data ?? [];
      const isRed = (x: number) => {
        const [red = 0, green = 0, blue = 0, alpha = 0] = pixels.slice(4 * x, 4 * x + 4);
        return alpha > 0 && red > 2 * green && red > 2 * blue;
      };
      return Array.from({ length: canvas.width }, (_, x) => x)
        .filter(isRed)
        .map((x) => x / canvas.width);
    }, y);
  const [first, last] = [shares[0], shares.at(-1)];
  return first === undefined || last === undefined
    ? undefined
    : { from: from + first * (to - from), to: from + last * (to - from) };
}

/** Waits until the panel has a text. */
export function inPanel(page: Page, text: string | RegExp): Promise<void> {
  return page.getByRole("tabpanel").getByText(text).first().waitFor();
}

/** The cells of the panel's table, once it has rows. */
export async function tableOf(page: Page): Promise<string[][]> {
  const rows = page.getByRole("tabpanel").locator("tbody tr");
  await rows.first().waitFor();
  return rows.evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent?.trim() ?? "")));
}

/** The share of a line of a row's pixels that is painted, between two times. */
export async function paintedIn(page: Page, row: Locator, from: number, to: number): Promise<number> {
  const [[left, y], [right]] = [await spot(page, row, from), await spot(page, row, to)];
  const canvas = page.getByRole("region", { name: "Lanes", exact: true }).locator("canvas");
  return canvas.evaluate(
    (canvas: HTMLCanvasElement, [left = 0, right = 0, y = 0]) => {
      const corner = canvas.getBoundingClientRect();
      const pixels =
        canvas.getContext("2d")?.getImageData(left - corner.x, y - corner.y, right - left, 1).data ??
        new Uint8ClampedArray();
      return pixels.filter((alpha, at) => at % 4 === 3 && alpha > 0).length / (pixels.length / 4);
    },
    [left, right, y],
  );
}

/** Runs a query, clicks its first row, and opens the details of what that selects. */
export async function clickSqlRow(page: Page, sql: string): Promise<void> {
  await page.getByRole("tab", { name: "SQL" }).click();
  await page.getByRole("textbox", { name: "SQL" }).fill(sql);
  await page.getByRole("button", { name: "Run" }).click();
  const before = page.url();
  await page.getByRole("tabpanel").locator("tbody tr").first().click();
  const itemOf = (url: string) => /item=(\d+_){3}/.exec(url)?.[0];
  await page.waitForURL((url) => itemOf(url.href) !== itemOf(before));
  await page.getByRole("tab", { name: "Details" }).click();
}

/** Asserts that these elements lie whole in the window, on a phone, a small screen and a large one. */
export async function fitsAtEachWidth(page: Page, selector: string): Promise<void> {
  await page.locator(selector).first().waitFor();
  for (const width of WIDTHS) {
    await page.setViewportSize({ width, height: 900 });
    const outside = await page.locator(selector).evaluateAll((all) => {
      const sticksOut = (element: Element) => {
        const { left, right } = element.getBoundingClientRect();
        return (
          left < 0 || right > Math.min(innerWidth, (element.parentElement?.getBoundingClientRect().right ?? 0) + 1)
        );
      };
      return all.filter(sticksOut).map((element) => element.outerHTML);
    });
    assert.deepEqual(outside, [], `at ${width} px`);
  }
}
