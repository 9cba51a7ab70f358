// What both the timeline and the HTML report show, besides flame graphs.
import "./views.css";

export { HeldCurves } from "./HeldCurves";
export { Latency } from "./Latency";
