// tests/workloads/requests.c serves 60 requests of 1 ms, of which number 42 takes 50 ms in rebuild_index.
import assert from "node:assert/strict";
import type { Script } from "./harness";
import { clickSqlRow, inPanel, lane } from "./lanes";

/** The same program writes and flushes 64 KiB at a time. */
async function disk({ page, screenshot }: Parameters<Script>[0]): Promise<void> {
  await page.getByRole("tab", { name: "Latency" }).click();
  await lane(page, "disk time of requests").waitFor();
  await screenshot("disk");
  const requests = page.getByRole("region", { name: "Disk requests" });
  await requests.getByRole("listitem").first().getByRole("button").click();
  await requests.waitFor({ state: "detached" });
  await page.getByRole("tab", { name: "Details", selected: true }).waitFor();
  await inPanel(page, /bytes=\d+/);
}

const script: Script<"timeline" | "report" | "disk"> = async (context) => {
  const { page, given, screenshot } = context;
  if (given === "disk") return disk(context);
  if (given === "report") await page.getByRole("tab", { name: "Latency" }).click();
  const probes = page.getByRole("region", { name: "Probes" });
  const cells = probes.locator("tbody tr").first().locator("td");
  await cells.first().waitFor();
  assert.deepEqual((await cells.allTextContents()).slice(0, 2), ["handle", "60"]);
  const slowest = probes.getByRole("listitem").first();
  assert.match(await slowest.innerText(), /arg0=42 arg1="\/search".*Mostly in .*rebuild_index < handle/s);
  await screenshot(`latency-${given}`);
  if (given === "report") return;

  await slowest.getByRole("button").click();
  await page.getByRole("heading", { name: "handle" }).waitFor();
  await inPanel(page, "arg0=42");
  await page.getByRole("cell", { name: "serve", exact: true }).waitFor();
  await lane(page, "probe time of requests").waitFor();
  await lane(page, "syscall time of requests").waitFor();
  await screenshot("probe");

  // A turn on the CPU that follows a sleep has none of that sleep's stack.
  await clickSqlRow(
    page,
    "SELECT ts, dur, tid FROM running WHERE thread = 'requests' AND end_state = 'S' LIMIT 1 OFFSET 9",
  );
  await page.getByRole("heading", { name: "Running" }).waitFor();
  assert.deepEqual(
    (await page.getByLabel("Weight").locator("option").allTextContents()).filter((it) => /off the/i.test(it)),
    [],
  );
};

export default script;
