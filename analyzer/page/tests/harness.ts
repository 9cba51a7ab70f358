// What a browser test is given. A test is a file here whose default export is a Script; tests/e2e/page runs it.
import { existsSync, mkdirSync } from "node:fs";
import { delimiter, join } from "node:path";
import { type Browser, chromium, firefox, type Page } from "playwright-core";

export interface Context<Given> {
  /** Already at the test's URL. */
  page: Page;
  given: Given;
  /** Lets the page log errors that match, such as Chromium's own note of a request that the server refused. */
  allowError: (pattern: RegExp) => void;
  /** Saves NAME-WIDTH-THEME.png for each width and theme, in the folder that $SCREENSHOTS names, if it is set. */
  screenshot: (name: string) => Promise<void>;
}

/** What it returns goes back to the Rust test, as JSON. */
export type Script<Given = unknown> = (context: Context<Given>) => Promise<unknown>;

/** Only a watchdog: no test passes or fails by being fast. */
const PATIENCE_MS = Number(process.env.PAGE_PATIENCE_MS ?? 120_000);

/** The last is the usual one. */
export const WIDTHS = [420, 900, 1440];

const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

function find(program: string): string {
  const path = (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, program))
    .find(existsSync);
  if (!path) throw new Error(`${program} is not on the PATH`);
  return path;
}

/** Debian's Firefox is driven by WebDriver BiDi. From 1.65 on, Playwright sends a command that its version 153 lacks. */
function launch(): Promise<Browser> {
  return process.env.PAGE_BROWSER === "firefox-esr"
    ? firefox.launch({ executablePath: find("firefox-esr"), channel: "moz-firefox", timeout: PATIENCE_MS })
    : chromium.launch({ executablePath: find("chromium"), args: FLAGS, timeout: PATIENCE_MS });
}

async function screenshot(page: Page, name: string): Promise<void> {
  const [folder, usual] = [process.env.SCREENSHOTS, page.viewportSize()];
  if (!folder || !usual) return;
  mkdirSync(folder, { recursive: true });
  for (const width of WIDTHS) {
    await page.setViewportSize({ width, height: 900 });
    for (const colorScheme of ["dark", "light"] as const) {
      await page.emulateMedia({ colorScheme });
      await page.waitForTimeout(400);
      await page.screenshot({ path: join(folder, `${name}-${width}-${colorScheme}.png`) });
    }
  }
  await page.setViewportSize(usual);
}

export async function run<Given>(script: Script<Given>, url: string, given: Given): Promise<unknown> {
  const browser = await launch();
  const errors: string[] = [];
  const allowed: RegExp[] = [];
  const unexpected = () => errors.filter((error) => !allowed.some((pattern) => pattern.test(error)));
  try {
    const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, colorScheme: "light" });
    context.setDefaultTimeout(PATIENCE_MS);
    // A page from disk may ask for nothing but itself.
    const own = url.startsWith("file:") ? new URL(url).href.replace(/#.*/, "") : `${new URL(url).origin}/`;
    await context.route(
      (wanted) => !wanted.href.startsWith(own),
      (route) => {
        errors.push(`a request to ${route.request().url()}`);
        return route.abort();
      },
    );
    context.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    context.on("weberror", (error) => errors.push(String(error.error().stack)));
    const page = await context.newPage();
    await page.goto(url);
    const result = await script({
      page,
      given,
      allowError: (pattern) => allowed.push(pattern),
      screenshot: (name) => screenshot(page, name),
    }).catch(async (error: unknown) => {
      await screenshot(page, "failure");
      throw error;
    });
    if (unexpected().length > 0) throw new Error("the page logged errors");
    return result;
  } finally {
    for (const error of unexpected()) console.error(`the page: ${error}`);
    await browser.close();
  }
}
