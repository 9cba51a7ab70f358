// The page inside the file that `hiprofiler report --html` writes.
import { render } from "preact";
import { Notice } from "../shared";
import { unpack } from "./data";
import { Model } from "./model";
import { Report } from "./Report";
import "./report.css";
import "./code.css";

const root = document.body.appendChild(document.createElement("div"));

async function show(): Promise<void> {
  try {
    const model = new Model(await unpack(document.getElementById("data")?.textContent ?? ""));
    document.title = `${model.data.recording.file} · hiprofiler`;
    render(<Report model={model} />, root);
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
