// Fills in every kind of field, goes from the form to the text and back, saves the config, and records with it.
import assert from "node:assert/strict";
import type { Script } from "./harness";

const script: Script<{ markup: string; tag: string; pid: number }> = async ({ page, given, screenshot }) => {
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const field = (name: string) => page.getByLabel(name, { exact: true });
  const hasNoMarkup = async () => assert.equal(await page.locator("img, b").count(), 0);
  const pickOurs = async () => {
    await field("Filter by name or pid").fill(`${given.pid} onerror`);
    await page.getByRole("cell", { name: given.markup }).waitFor();
    await hasNoMarkup();
    await page.getByRole("cell", { name: given.markup }).click();
  };

  await page.getByRole("tab", { name: "Processes" }).click();
  await pickOurs();
  await page.getByRole("article", { name: "hiperf-plugin" }).waitFor();
  assert.match(await field("Config text").inputValue(), new RegExp(`pids: \\[?${given.pid}\\b`));
  await button("Take out hiperf-plugin").click();
  await page.getByRole("button", { name: "CPU samples", pressed: false }).waitFor();

  await field("Add a plugin").selectOption("puppet");
  await page.getByText("Copied into each record. <b>Not bold</b>").waitFor();
  await field("tag").fill(given.tag);
  await field("big").fill("18446744073709551615");
  await field("ratio").fill("1,5");
  await page.getByRole("list", { name: "Errors and warnings" }).getByText("`ratio`").waitFor();
  assert.ok(await button("Start recording").isDisabled());
  await field("ratio").fill("0.25");
  await field("maybe").selectOption("false");
  await field("pids").fill("7, 8");
  await field("pids").press("Enter");
  await button("Pick pids").click();
  await pickOurs();
  await field("tricks").selectOption("PANIC");
  await button("Add rules").click();
  await field("pattern").fill("outer");
  await button("Add unless").click();
  await field("pattern").last().fill("inner");
  await button("Add limits").click();
  await field("key").fill("cpu");
  await field("value").fill("2");
  await field("left").fill("l");
  await field("right").fill("r");
  await page.getByLabel("Length").fill("Until stopped");
  await screenshot("control-form");

  const text = await field("Config text").inputValue();
  await field("Config text").fill(text.replace("value: 2", "value: two"));
  await page.getByText("The form waits until").waitFor();
  await screenshot("control-text-error");
  await field("Config text").fill(`# Mine\n${text.replace("value: 2", "value: 3")}`);
  await page.getByText("The form waits until").waitFor({ state: "hidden" });
  assert.equal(await field("value").inputValue(), "3");
  await button("Save…").click();
  await field("File name").fill("mine");
  await button("Save").click();
  await page.getByText("mine.pbtxt").waitFor();

  await page.evaluate(() => sessionStorage.clear());
  await page.reload();
  await button("Open…").click();
  await button("Open mine.pbtxt").click();
  await page
    .getByRole("article", { name: "puppet" })
    .getByRole("button", { name: /^puppet/ })
    .click();
  await field("sample_interval").fill("50");
  assert.match(await field("Config text").inputValue(), /Mine/);
  await field("Name").fill(given.markup);
  await button("Start recording").click();
  await page.getByRole("figure").getByText(given.markup).waitFor();
  await hasNoMarkup();
  await button("Stop").click();
  await page.getByRole("region", { name: "Finished" }).getByText(given.markup).waitFor();
  await hasNoMarkup();
};

export default script;
