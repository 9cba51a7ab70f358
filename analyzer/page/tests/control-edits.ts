// No change in the form, no preset and no target takes away what the user has written.
import assert from "node:assert/strict";
import type { Script } from "./harness";

const TYPED = `# Mine
request_id: 1
session_config { sample_duration: 5000  # five
  buffers: < pages: 64 > }
plugin_configs {
  plugin_name: "ftrace-plugin"
  config_data {
    ftrace_events: "block/block_rq_issue"  # disks
    ftrace_events: "sched/sched_switch"
    not_in_this_version: 7
  }
}
plugin_configs { plugin_name: "absent-plugin" config_data { level: -3 names: ["a}", 'b#'] } }
plugin_configs { plugin_name: "nativehook" config_data { pid: 1 max_stack_depth: 9 } }
plugin_configs { plugin_name: "hiperf-plugin" config_data { sampling { pids: [1] frequency: 99 } } }
`;

const script: Script<{ pid: number; configs: string[] }> = async ({ page, given, allowError }) => {
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const text = page.getByLabel("Config text", { exact: true });
  const settled = async () => {
    await page.locator("button:enabled", { hasText: "Start recording" }).waitFor();
    return text.inputValue();
  };
  const lengthBecomes = async (typed: string, label: string) => {
    await text.fill(typed);
    await page.getByLabel("Length").fill(label);
    return text.inputValue();
  };
  for (const config of given.configs) {
    const others = (all: string) => all.replace(/sample_duration\s*:\s*\d+|session_config\s*\{\s*\}|\s/g, "");
    const changed = await lengthBecomes(config, "5 min");
    assert.match(changed, /sample_duration\s*:\s*300000/);
    assert.equal(others(others(changed)), others(others(config)));
  }
  assert.equal(await lengthBecomes(TYPED, "30 s"), TYPED.replace("5000", "30000"));
  await button("Undo").click();
  assert.equal(await settled(), TYPED);

  await page.getByRole("button", { name: /^Scheduling/ }).click();
  const withPreset = await settled();
  assert.match(withPreset, /sched\/sched_waking/);
  assert.deepEqual(
    TYPED.split("\n").filter((line) => !withPreset.includes(line)),
    [],
  );
  await page.getByRole("button", { name: /^Scheduling/ }).click();
  assert.equal(await settled(), TYPED);

  await page.getByRole("tab", { name: "Processes" }).click();
  await page.getByLabel("Filter by name or pid").fill(`${given.pid} sleep`);
  await page.getByRole("cell", { name: String(given.pid), exact: true }).click();
  assert.equal(await settled(), TYPED.replace("pid: 1 ", `pid: ${given.pid} `).replace("[1]", `[${given.pid}]`));

  await page.getByLabel("Keep").selectOption("The last 30 s");
  assert.equal(await page.getByLabel("Length").inputValue(), "Until stopped");

  allowError(/ERR_FAILED/);
  await page.route("**/api/**", (route) => route.abort());
  await page.getByRole("img", { name: "unreachable" }).waitFor();
  await page.unroute("**/api/**");
  await page.getByRole("img", { name: "connected" }).waitFor();
};

export default script;
