"use strict";
// Names are only ever read and written as text.
const SLACK = 1e-4;
const details = document.getElementById("details");
const button = document.getElementById("search");
const frames = [...document.querySelectorAll(".frame")].map((element) => {
  const title = element.querySelector("title").textContent;
  const [x, y, width] = ["x", "y", "width"].map((name) => parseFloat(element.getAttribute(name)));
  return { element, title, name: title.slice(0, title.lastIndexOf(" (")), x, y, width };
});

const holds = (outer, inner) =>
  outer.y <= inner.y && outer.x - SLACK <= inner.x && inner.x + inner.width <= outer.x + outer.width + SLACK;

let zoomed = frames[0];
function zoom(chosen) {
  zoomed = chosen;
  for (const frame of frames) {
    const isAbove = frame !== chosen && holds(frame, chosen);
    const width = isAbove ? 100 : (100 * frame.width) / (chosen.width || 1);
    frame.element.style.display = isAbove || holds(chosen, frame) ? "" : "none";
    frame.element.classList.toggle("above", isAbove);
    frame.element.setAttribute("x", `${isAbove ? 0 : (100 * (frame.x - chosen.x)) / (chosen.width || 1)}%`);
    frame.element.setAttribute("width", `${width}%`);
    const fitting = Math.floor(((width / 100) * innerWidth - 6) / 7.3);
    const cut = fitting < 3 ? "" : `${frame.name.slice(0, fitting - 1)}…`;
    frame.element.querySelector("text").textContent = frame.name.length <= fitting ? frame.name : cut;
  }
}

const wholes = [...document.querySelectorAll("desc")].map((it) => [it.textContent, Number(it.dataset.share)]);

function search(text) {
  const has = (name) => Boolean(text) && name.toLowerCase().includes(text.toLowerCase());
  let [share, end] = [0, -1];
  for (const frame of frames) {
    const isFound = frame !== frames[0] && has(frame.name);
    frame.element.classList.toggle("found", isFound);
    // Parents come before their children, so a match inside another is not counted twice.
    if (isFound && frame.x >= end - SLACK) {
      share += frame.width;
      end = frame.x + frame.width;
    }
  }
  // Frames that are too narrow to draw are known only by function, and several functions may share a stack.
  const shares = wholes.filter(([name]) => has(name)).map(([, whole]) => whole);
  const drawn = new Map();
  for (const { name, width } of frames.filter((it) => has(it.name))) drawn.set(name, (drawn.get(name) ?? 0) + width);
  const hidden = wholes.reduce((sum, [name, whole]) => sum + (has(name) ? Math.max(whole - (drawn.get(name) ?? 0), 0) : 0), 0);
  const least = shares.reduce((most, whole) => Math.max(most, whole), share).toFixed(2);
  const most = Math.min(share + hidden, 100).toFixed(2);
  const range = shares.length > 1 && most - least >= 0.02 ? `${least}% to ${most}%` : `${least}%`;
  button.textContent = text ? `Search: ${range} is in "${text}"` : "Search";
}

const ask = () => search(prompt("Highlight the functions whose names contain:"));
for (const frame of frames) {
  frame.element.addEventListener("click", () => zoom(frame));
  frame.element.addEventListener("mouseover", () => (details.textContent = frame.title));
}
button.addEventListener("click", ask);
addEventListener("resize", () => zoom(zoomed));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    search("");
    zoom(frames[0]);
  } else if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    ask();
  }
});
zoom(zoomed);
search(new URLSearchParams(location.search).get("s"));
