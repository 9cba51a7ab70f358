import "../shared";
import { render } from "preact";

render(<main>hiprofiler</main>, document.body);
