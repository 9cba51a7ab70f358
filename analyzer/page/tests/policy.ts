// The page starts under its content security policy, which stops a script that is not the server's.
import type { Script } from "./harness";

const script: Script = async ({ page, allowError }) => {
  await page.locator("main").waitFor();
  allowError(/Content Security Policy/);
  return page.evaluate(() => {
    document.body.append(Object.assign(document.createElement("script"), { text: "document.body.id = 'ran'" }));
    return { ran: document.body.id === "ran" };
  });
};

export default script;
