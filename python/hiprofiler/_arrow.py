"""SQLite has a type for each value, and Arrow one for each column."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow

from ._program import Value

_BY_VALUE = {int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string(), bytes: pyarrow.binary()}
_DECLARED = {"INTEGER": int, "REAL": float, "TEXT": str}


def table(lines: Iterator[list[Any]]) -> pyarrow.Table:
    columns = next(lines)
    values = list(zip(*lines, strict=True)) or [()] * len(columns)
    return pyarrow.table({name: _array(cells, kind) for (name, kind), cells in zip(columns, values, strict=True)})


def _array(cells: Sequence[Value], declared: str) -> pyarrow.Array:
    kinds: set[type] = {type(cell) for cell in cells if cell is not None}
    if not kinds:
        return pyarrow.nulls(len(cells), _BY_VALUE[_DECLARED[declared]] if declared in _DECLARED else None)
    if len(kinds) == 1:
        return pyarrow.array(cells, _BY_VALUE[kinds.pop()])
    if kinds == {int, float} and all(cell is None or float(cell) == cell for cell in cells):
        return pyarrow.array([None if cell is None else float(cell) for cell in cells], pyarrow.float64())
    texts = [cell.hex() if isinstance(cell, bytes) else None if cell is None else str(cell) for cell in cells]
    return pyarrow.array(texts, pyarrow.string())
