"""Reads any trace that the `hiprofiler` program reads, by running that program."""

from ._program import Error, TraceWarning, Value
from ._trace import Frame, Sample, Trace

__all__ = ["Error", "Frame", "Sample", "Trace", "TraceWarning", "Value"]
