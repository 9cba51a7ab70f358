// Uploads the plugin psi, grants it less than it asks for, records with it, and finds its track in the timeline.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { lane, spot, viewOf } from "./lanes";

const TRACK = "/ cpu some stalled";

const script: Script<{ plugin: string }> = async ({ page, given, screenshot }) => {
  await page.getByRole("tab", { name: "Plugins" }).click();
  await page.getByLabel("Upload a plugin").setInputFiles(given.plugin);
  const review = page.getByRole("dialog", { name: "Install psi 1.0.0?" });
  await review.getByRole("button", { name: "Remove /sys/fs/cgroup/**/*.pressure" }).click();
  await review.getByLabel("CPU").fill("4");
  await review.getByText("use 4% of one CPU").waitFor();
  const withheld = review.getByRole("region", { name: "It will not be allowed to" }).getByRole("listitem");
  assert.deepEqual(await withheld.allTextContents(), [
    "read the files /sys/fs/cgroup/**/*.pressure",
    "use 5% of one CPU",
  ]);
  await screenshot("control-review");
  await review.getByRole("button", { name: "Grant and install" }).click();

  const record = page.getByRole("article", { name: "psi" }).getByRole("button", { name: "Record", exact: true });
  await record.waitFor();
  await screenshot("control-plugins");
  await record.click();
  await page.getByText("Cgroups to record beside the whole machine").waitFor();
  await page.getByLabel("sample_interval").fill("200");
  await page.getByLabel("Length").fill("Until stopped");
  await page.getByRole("button", { name: "System load" }).click();
  await page.getByRole("article", { name: "cpu-plugin" }).waitFor();
  await screenshot("control-record");
  await page.getByRole("button", { name: "Start recording" }).click();

  await page.getByRole("figure", { name: TRACK }).waitFor();
  await page.getByRole("button", { name: "Show more" }).click();
  await page.getByRole("figure", { name: "cpu.total_load" }).waitFor();
  await screenshot("control-recording");
  await page.getByRole("button", { name: "Stop" }).click();
  const finished = page.getByRole("region", { name: "Finished" });
  await finished.getByRole("button", { name: /^System load, psi/ }).click();
  await screenshot("control-finished");
  await finished.getByRole("button", { name: "Open" }).click();
  const track = lane(page, TRACK);
  const { from, to } = await viewOf(page);
  await track.scrollIntoViewIfNeeded();
  await page.mouse.move(...(await spot(page, track, from + (to - from) * 0.9)));
  await page
    .getByRole("tooltip")
    .getByText(/^[\d.]+/)
    .first()
    .waitFor();
  await screenshot("control-timeline");
};

export default script;
