"""A trace, its samples and its tables."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from ._program import Error, Value, lines

if TYPE_CHECKING:
    import pandas
    import pyarrow


class Frame(NamedTuple):
    """A function in a stack."""

    function: str
    source_file: str | None
    line: int | None
    binary: str | None
    kind: str
    """`native`, `kernel` or `runtime`."""
    is_inlined: bool


class Sample(NamedTuple):
    """Some weight on a stack. Times are nanoseconds."""

    ts: int
    dur: int | None
    measure: str
    weight: int
    unit: str
    cpu: int | None
    pid: int | None
    tid: int | None
    thread: str | None
    stack: tuple[Frame, ...]
    """The outermost frame comes first."""


class Trace:
    """A file, or a folder with the parts of a split capture. The program imports it once, and caches its tables."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        symfs: Iterable[str | os.PathLike[str]] = (),
        program: str | os.PathLike[str] = "hiprofiler",
    ) -> None:
        folders = [symfs] if isinstance(symfs, str | os.PathLike) else symfs
        options = [f"--symfs={os.path.abspath(folder)}" for folder in folders]
        self._command = [os.fspath(program), "query", "--format=rows", *options, os.path.abspath(path), "-"]
        # Every query would repeat the warnings.
        _, *names = lines(self._command, "SELECT name FROM stack_measure GROUP BY 1 ORDER BY min(id)", warns=True)
        self.measures: list[str] = [name for (name,) in names]
        """What the samples weigh, such as `sw-cpu-clock`."""

    def rows(self, sql: str) -> Generator[tuple[Value, ...], None, None]:
        """The rows of one SQLite statement, as they come."""
        return self._rows(sql)

    def samples(self, measure: str | None = None) -> Iterator[Sample]:
        """The samples of one measure or of all, in time order. Only the distinct stacks are held in memory."""
        if measure is not None and measure not in self.measures:
            raise Error(f"the trace has no measure {measure}: it has {', '.join(self.measures) or 'none'}")
        chosen = "" if measure is None else "WHERE measure = '{}'".format(measure.replace("'", "''"))
        links = self._rows(
            f"SELECT stack_id, {', '.join(Frame._fields)} FROM stacks"
            f" WHERE stack_id IN (SELECT stack_id FROM samples {chosen}) ORDER BY stack_id, depth"
        )
        frames: dict[Frame, Frame] = {}
        stacks = {}
        for stack_id, rows in groupby(links, lambda row: row[0]):
            stack = (Frame._make((*row[1:-1], bool(row[-1]))) for row in rows)
            stacks[stack_id] = tuple(frames.setdefault(frame, frame) for frame in stack)
        columns = ", ".join(Sample._fields[:-1])
        with closing(self._rows(f"SELECT {columns}, stack_id FROM samples {chosen} ORDER BY ts")) as samples:
            for row in samples:
                yield Sample._make((*row[:-1], stacks.get(row[-1], ())))

    def arrow(self, sql: str) -> pyarrow.Table:
        """The result as a table. A column of values that no one type holds exactly becomes text."""
        from ._arrow import table

        return table(lines(self._command, sql))

    def pandas(self, sql: str) -> pandas.DataFrame:
        """The same with Arrow's types, in which a NULL does not turn integers into floats."""
        import pandas

        frame: pandas.DataFrame = self.arrow(sql).to_pandas(types_mapper=pandas.ArrowDtype)
        return frame

    def _rows(self, sql: str) -> Generator[tuple[Any, ...], None, None]:
        with closing(lines(self._command, sql)) as result:
            yield from map(tuple, islice(result, 1, None))
