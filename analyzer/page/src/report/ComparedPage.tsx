// The page of `hiprofiler diff --html`.
import { Differential } from "../flame";
import { Notice, ThemeToggle } from "../shared";
import type { Compared } from "./types";

export function ComparedPage({ data: { files, losses, comparison } }: { data: Compared }) {
  return (
    <div class="report">
      <header class="masthead">
        <h1>
          <span class="muted">hiprofiler</span> {files.join(" → ")}
        </h1>
        <ThemeToggle />
      </header>
      <main>
        <div class="page filling">
          {losses.length > 0 && <Notice kind="warning">{`A trace is missing data.\n${losses.join("\n")}`}</Notice>}
          <Differential comparison={comparison} />
        </div>
      </main>
    </div>
  );
}
