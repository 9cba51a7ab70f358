// The page inside the file that `hiprofiler report --html` or `diff --html` writes.
import { render } from "preact";
import { Notice } from "../shared";
import { ComparedPage } from "./ComparedPage";
import { unpack } from "./data";
import { Model } from "./model";
import { Report } from "./Report";
import "./report.css";
import "./code.css";

const root = document.body.appendChild(document.createElement("div"));

async function show(): Promise<void> {
  try {
    const data = await unpack(document.getElementById("data")?.textContent ?? "");
    document.title = `${"comparison" in data ? data.files.join(" → ") : data.recording.file} · hiprofiler`;
    render("comparison" in data ? <ComparedPage data={data} /> : <Report model={new Model(data)} />, root);
  } catch {
    const problem = "This report cannot be read. The file may be cut short or damaged: copy it or make it again.";
    render(
      <div class="page">
        <Notice kind="error">{problem}</Notice>
      </div>,
      root,
    );
  }
}

// The data comes after this script, so that a file that was cut short can still say so.
render(<p class="page muted">Reading the report…</p>, root);
addEventListener("DOMContentLoaded", show);
