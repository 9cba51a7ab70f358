// Builds dist/, which is committed so that `cargo install` needs no Node.
// With --check it writes nothing, and fails if dist/ is not what the sources give.
import { readFileSync } from "node:fs";
import { relative } from "node:path";
import { build } from "esbuild";

const checking = process.argv.includes("--check");
const result = await build({
  absWorkingDir: import.meta.dirname,
  entryPoints: { app: "src/app.tsx", report: "src/report/main.tsx" },
  outdir: "dist",
  bundle: true,
  minify: true,
  format: "iife",
  target: ["chrome111", "firefox115", "safari16.4"],
  banner: {
    js: "/* Built by analyzer/page/build.mjs. Includes Preact: MIT licence, (c) 2015-present Jason Miller. */",
  },
  write: !checking,
});

for (const file of result.outputFiles ?? []) {
  if (!readFileSync(file.path).equals(file.contents)) {
    console.error(`${relative(".", file.path)} is stale. Run \`npm run build\` in analyzer/page, and commit dist/.`);
    process.exitCode = 1;
  }
}
