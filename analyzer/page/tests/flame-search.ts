// Gives what the search of an exported flame graph says of each text.
import type { Script } from "./harness";

const script: Script<string[]> = async ({ page, given }) => {
  const said: (string | null)[] = [];
  for (const text of given) {
    page.once("dialog", (dialog) => dialog.accept(text));
    await page.locator("#search").click();
    said.push(await page.locator("#search").textContent());
  }
  return said;
};

export default script;
