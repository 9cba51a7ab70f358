// What every page is made of. Importing this brings the styles too. The API client is in ./api.
import "./theme.css";
import "./controls.css";

export * from "./controls";
export * from "./format";
export * from "./names";
export * from "./Sparkline";
export * from "./Table";
export * from "./Tabs";
export * from "./theme";
