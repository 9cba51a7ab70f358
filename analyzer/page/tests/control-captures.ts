// What is recorded is what the page says, and a capture that lacks something does not pass for a success.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { fitsAtEachWidth } from "./lanes";

const script: Script<{ unit: string; probe: string; idle: number }> = async ({ page, given, screenshot }) => {
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const [text, length] = [page.getByLabel("Config text", { exact: true }), page.getByLabel("Length")];
  const record = async (name: string) => {
    await page.getByLabel("Name", { exact: true }).fill(name);
    await button("Start recording").click();
    const row = page.getByRole("region", { name: "Finished" }).getByRole("article", { name });
    await row.waitFor();
    return row;
  };
  await fitsAtEachWidth(page, ".ct-header button, .ct-segments > *, .ct-start .input");

  await length.fill("soon");
  await page.getByText("Write a length such as").waitFor();
  await length.fill("0.7");
  assert.match(await text.inputValue(), /sample_duration: 700\b/);
  await button("Service").click();
  await page.getByLabel("Name of the target").fill(given.unit);
  await page.getByRole("button", { name: /^CPU samples/ }).click();
  await page.getByRole("article", { name: "hiperf-plugin" }).waitFor();
  await page.getByLabel("Probes to time").fill(given.probe);
  await page.getByLabel("Probes to time").press("Enter");
  await screenshot("control-group");
  const ofUnit = await record("Of a unit");

  await page.getByRole("tab", { name: "Record" }).click();
  await button("Whole system").click();
  await page.locator("button:enabled", { hasText: "Start recording" }).waitFor();
  await text.fill(`session_config { sample_duration: 200 }
    plugin_configs { plugin_name: "absent-plugin" }
    plugin_configs { plugin_name: "hiperf-plugin" config_data { sampling { pids: ${given.idle} } } }`);
  const idle = await record("Of a sleeper");
  assert.deepEqual(await idle.locator(".ct-badge.danger").allTextContents(), ["skipped absent-plugin", "empty"]);
  assert.equal(await ofUnit.locator(".ct-badge.danger").count(), 0);
  await screenshot("control-captures");

  await page.getByRole("tab", { name: "Record" }).click();
  await text.fill("# Not saved");
  for (const answer of ["Cancel", "Discard"]) {
    await page.getByRole("tab", { name: "Captures" }).click();
    await ofUnit.getByRole("button", { name: /^Of a unit/ }).click();
    await button("Use this config").click();
    await button(answer).click();
    assert.equal((await text.inputValue()) === "# Not saved", answer === "Cancel");
  }
  assert.equal(await page.getByLabel("Name of the target").inputValue(), given.unit);
};

export default script;
