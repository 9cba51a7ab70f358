import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useTheme } from "../shared";
import { Palette } from "./colours";
import { type Box, boxAt, layOut, neighbour, type Path, pathTo, ROW_PIXELS } from "./layout";
import { paint } from "./paint";
import type { Callable, FlameSource, Matcher } from "./source";
import { Tooltip } from "./Tooltip";

interface FlameCanvasProps {
  label: string;
  scale: Pick<FlameSource, "measure" | "unit" | "total">;
  /** From the root to the branch that fills the width. */
  zoom: Path;
  onZoom: (zoom: Path) => void;
  /** Whether the weight that ends in a branch is the function's own, as it is when callers are on top. */
  hasSelf: boolean;
  matches?: Matcher;
  /** For a double click. */
  onOpen?: (callable: Callable) => void;
}

/** The graph alone. Its canvas is only as tall as what is in view, so a stack of any depth can be scrolled through. */
export function FlameCanvas({ label, scale, zoom, onZoom, hasSelf, matches, onOpen }: FlameCanvasProps) {
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const clicked = useRef<Box | undefined>(undefined);
  const [view, setView] = useState({ top: 0, width: 0, height: 0 });
  const [pointer, setPointer] = useState<{ box: Box; x: number; y: number }>();
  const theme = useTheme();
  const palette = useMemo(() => new Palette(scale.measure, theme), [scale.measure, theme]);
  const rows = useMemo(() => layOut(zoom, view.width), [zoom, view.width]);
  const pointed = pointer && rows[pointer.box.depth]?.includes(pointer.box) ? pointer : undefined;

  const measure = () => {
    const { scrollTop = 0, clientWidth = 0, clientHeight = 0 } = scroller.current ?? {};
    // While it is hidden, it keeps its layout and with that its place.
    if (clientWidth > 0) setView({ top: scrollTop, width: clientWidth, height: clientHeight });
  };
  const reveal = (depth: number) => {
    const [element, y] = [scroller.current, depth * ROW_PIXELS];
    if (element && (y < element.scrollTop || y + ROW_PIXELS > element.scrollTop + element.clientHeight)) {
      element.scrollTop = y - 3 * ROW_PIXELS;
    }
  };
  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    if (scroller.current) observer.observe(scroller.current);
    measure();
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => reveal(zoom.length - 1), [zoom]);
  useLayoutEffect(() => {
    const scene = { ...view, rows, zoomDepth: zoom.length - 1, palette, matches, pointed: pointed?.box };
    if (canvas.current) paint(canvas.current, scene);
  }, [view, rows, zoom, palette, matches, pointed?.box]);

  const under = (event: MouseEvent) => boxAt(rows, event.offsetX, event.offsetY + view.top);
  const follow = (event: MouseEvent) => {
    const box = under(event);
    setPointer(box && { box, x: event.clientX, y: event.clientY });
  };
  const click = (event: MouseEvent) => {
    // The first click of two has moved the boxes.
    if (event.detail === 2 && onOpen) {
      const callable = clicked.current?.isRemainder ? undefined : clicked.current?.branch.callable;
      if (callable) onOpen(callable);
      return;
    }
    clicked.current = under(event);
    if (clicked.current) onZoom(pathTo(clicked.current));
  };
  const press = (event: KeyboardEvent) => {
    const from = pointed?.box ?? rows[zoom.length - 1]?.[0];
    if (!from || !scroller.current) return;
    if (event.key.startsWith("Arrow")) {
      const box = neighbour(rows, from, event.key) ?? from;
      reveal(box.depth);
      const { left, top } = scroller.current.getBoundingClientRect();
      setPointer({ box, x: left + box.x, y: top + (box.depth + 0.5) * ROW_PIXELS - scroller.current.scrollTop });
    } else if (event.key === "Enter") {
      onZoom(pathTo(from));
    } else if (zoom.length > 1 && (event.key === "Escape" || event.key === "Backspace")) {
      onZoom(zoom.slice(0, event.key === "Escape" ? 1 : -1));
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  };

  return (
    <div class="flame-scroller" ref={scroller} onScroll={measure}>
      <div style={{ height: `${rows.length * ROW_PIXELS}px` }}>
        <canvas
          ref={canvas}
          aria-label={label}
          tabIndex={0}
          style={{ height: `${view.height}px`, cursor: pointed ? "pointer" : "default" }}
          onMouseMove={follow}
          onMouseLeave={() => setPointer(undefined)}
          onBlur={() => setPointer(undefined)}
          onClick={click}
          onKeyDown={press}
        />
      </div>
      {pointed && <Tooltip {...pointed} unit={scale.unit} total={scale.total} hasSelf={hasSelf} />}
    </div>
  );
}
