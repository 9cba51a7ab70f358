// node run.mjs SCRIPT URL [JSON]: runs SCRIPT.ts of this folder against a page, and prints its result as JSON.
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";

const [name, url, given = "{}"] = process.argv.slice(2);
// Node finds the packages only from inside the project.
const folder = mkdtempSync(join(import.meta.dirname, "../node_modules/.test-"));
try {
  const outfile = join(folder, "script.mjs");
  const contents = `export { run } from "./harness"; export { default as script } from "./${name}";`;
  await build({
    stdin: { contents, resolveDir: import.meta.dirname },
    outfile,
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    sourcemap: "inline",
  });
  process.setSourceMapsEnabled(true);
  const { run, script } = await import(pathToFileURL(outfile).href);
  console.log(JSON.stringify((await run(script, url, JSON.parse(given))) ?? null));
} finally {
  rmSync(folder, { recursive: true });
}
