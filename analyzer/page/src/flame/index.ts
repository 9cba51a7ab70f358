// Flame graphs. `FlameGraph` shows a tree from the server, and `FlameView` any other source of stacks.
import "./flame.css";

export { isHeap, originOf } from "./colours";
export { Differential } from "./Differential";
export { FlameCanvas } from "./FlameCanvas";
export { CutStacks, FlameGraph, FlameView } from "./FlameView";
export { Segments } from "./Segments";
export * from "./source";
export { zoomOf, zoomToText } from "./zoom";
