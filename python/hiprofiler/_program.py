"""Runs `hiprofiler query`, and reads its rows as they come."""

import json
import subprocess
import tempfile
import warnings
from collections.abc import Generator, Sequence
from typing import Any

Value = int | float | str | bytes | None


class Error(Exception):
    """The program has refused the trace or the query, or cannot be run."""


class TraceWarning(UserWarning):
    """The trace is damaged, or some of its data was lost."""


_decode = json.JSONDecoder(object_hook=lambda blob: bytes.fromhex(blob["hex"])).decode


def lines(command: Sequence[str], sql: str, *, warns: bool = False) -> Generator[list[Any], None, None]:
    """First each column's name and declared type, and then the rows. Closing it ends the program."""
    with tempfile.TemporaryFile() as query, tempfile.TemporaryFile() as messages:
        query.write(sql.encode())
        query.seek(0)
        try:
            program = subprocess.Popen(command, stdin=query, stdout=subprocess.PIPE, stderr=messages)
        except OSError as error:
            raise Error(f"cannot run {command[0]}: {error.strerror}. Put it on the PATH, or pass program=") from error
        with program:
            try:
                # A query that fails breaks off its last line.
                yield from (_decode(line.decode()) for line in program.stdout or () if line.endswith(b"\n"))
            except BaseException:
                program.kill()
                raise
        messages.seek(0)
        said = messages.read().decode(errors="replace").strip()
    if program.returncode != 0:
        raise Error(said.removeprefix("error: ") or f"{command[0]} ended with status {program.returncode}")
    for line in said.splitlines():
        if warns and line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), TraceWarning, stacklevel=3)
