// Flame graphs. `FlameGraph` shows a tree from the server, and `FlameView` any other source of stacks.
import "./flame.css";

export type { FlameTree } from "../timeline/types";
export { originOf } from "./colours";
export { FlameCanvas } from "./FlameCanvas";
export { FlameGraph, FlameView } from "./FlameView";
export type { Path } from "./layout";
export { Segments } from "./Segments";
export * from "./source";
