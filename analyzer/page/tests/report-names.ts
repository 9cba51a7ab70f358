// A report whose names are markup, and which has a stack of 5,001 frames.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { Script } from "./harness";

const script: Script<{ markup: string; file: string }> = async ({ page, given, allowError }) => {
  const path = fileURLToPath(page.url());
  await page.getByText("9 samples: the kernel's buffer overflowed").waitFor();
  await page.getByText(String.raw`a\u{2028}b\u{202e}c`).waitFor();
  assert.equal(await page.title(), `${given.file} · hiprofiler`);

  await page
    .getByRole("region", { name: "Threads" })
    .getByRole("link", { name: /^<s>&x=# 70/ })
    .click();
  await page.getByRole("button", { name: "Show all" }).waitFor();
  const only = page.getByRole("region", { name: "Functions" }).getByRole("link");
  assert.match(await only.innerText(), /100\.00%\s+6\.00 ms/);
  await only.click();
  assert.equal(await page.locator(".subject h2").innerText(), given.markup);
  await page.getByRole("button", { name: "Source" }).click();
  assert.equal(await page.getByRole("region", { name: "<b>.c" }).locator("td").last().innerText(), given.markup);
  await page.getByRole("button", { name: "Disassembly" }).click();
  await page.getByText("No disassembly: the recording has no build id").waitFor();
  assert.equal(await page.locator("img, u, s").count(), 0);

  await page.getByRole("button", { name: "Show all" }).click();
  await page.getByRole("tab", { name: "Flame graph" }).click();
  await page.getByLabel("Search functions").fill("recurse");
  await page.getByText("Matched 30.0%").waitFor();
  await page.getByLabel("Search functions").fill("__proto__");
  await page.getByLabel("Search functions").press("Enter");
  await page.locator(".flame-zoomed").getByText("__proto__").waitFor();
  const graph = page.getByLabel("Flame graph", { exact: true });
  await graph.press("ArrowDown");
  await page.getByRole("tooltip").getByText("__proto__").waitFor();
  assert.ok((await page.locator(".flame-scroller").evaluate((element) => element.scrollTop)) > 99_000);
  await graph.press("Escape");
  await page.getByRole("button", { name: "Reset zoom" }).waitFor({ state: "detached" });

  allowError(/Content Security Policy/);
  const ran = await page.evaluate(() => {
    document.body.append(Object.assign(document.createElement("script"), { text: "document.body.id = 'ran'" }));
    return document.body.id;
  });
  assert.equal(ran, "");

  writeFileSync(path, readFileSync(path).subarray(0, -120));
  await page.reload();
  await page.getByRole("alert").getByText("cut short").waitFor();
};

export default script;
