// The page that `hiprofiler view` serves: `#/trace/ID` is a timeline, and anything else is the control page.
import "./shared";
import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { ControlPage } from "./control";
import { hasControlPage } from "./shared/api";
import { TimelinePage } from "./timeline";

function App() {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const id = /^#\/trace\/(\d+)/.exec(hash)?.[1] ?? (hasControlPage() ? undefined : "1");
  return id === undefined ? <ControlPage /> : <TimelinePage key={id} id={Number(id)} />;
}

render(<App />, document.body);
