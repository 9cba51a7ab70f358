"""Uses the Python package on a trace of `spin`, and fails if an answer is wrong. Usage: library_user.py TRACE"""

import math
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable

import hiprofiler
import pyarrow

trace = hiprofiler.Trace(sys.argv[1])


def refusal(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except hiprofiler.Error as error:
        return str(error)
    raise AssertionError("it was not refused")


def check_samples() -> None:
    samples = list(trace.samples())
    assert [(len(samples), sum(it.weight for it in samples))] == list(
        trace.rows("SELECT count(*), sum(weight) FROM samples")
    )
    assert [it.ts for it in samples] == sorted(it.ts for it in samples)
    assert list(trace.samples(samples[0].measure)) == samples and trace.measures == [samples[0].measure]
    assert f"it has {samples[0].measure}" in refusal(lambda: list(trace.samples("it's absent")))
    paths = Counter(tuple(frame.function for frame in it.stack[-4:]) for it in samples)
    for function, share in [("heavy", 0.5), ("medium", 0.3), ("light", 0.2)]:
        assert abs(paths["main", "run", function, "burn"] / len(samples) - share) < 0.05, paths
    burn = next(it.stack[-1] for it in samples if it.stack and it.stack[-1].function == "burn")
    assert (burn.source_file or "").endswith("spin.c") and burn.kind == "native" and burn.is_inlined is False


def check_types() -> None:
    most = 2**63 - 1
    sql = f"""SELECT {most} AS n, 1.0 AS x, 'é\n\u2028"' AS text, x'00ff' AS blob, 1 AS number, {most} AS mixed, 7 AS n
              UNION ALL SELECT NULL, -1e999, '00ff', NULL, 0.5, 0.5, -{most} - 1"""
    assert list(trace.rows(sql))[0] == (most, 1.0, 'é\n\u2028"', b"\0\xff", 1, most, 7)
    table = trace.arrow(sql)
    assert list(map(str, table.schema.types)) == ["int64", "double", "string", "binary", "double", "string", "int64"]
    assert table.to_pylist()[1] == dict(
        n=None, x=-math.inf, text="00ff", blob=None, number=0.5, mixed="0.5", n_2=-most - 1
    )
    frame = trace.pandas(sql)
    assert frame["n"][0] == most and list(frame["n"].isna()) == [False, True] and frame["blob"][0] == b"\0\xff"
    empty = trace.arrow("SELECT ts, thread FROM samples WHERE 0")
    assert (empty.num_rows, empty.schema.types) == (0, [pyarrow.int64(), pyarrow.string()])


def check_streaming() -> None:
    counting = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    endless = trace.rows(counting.format("i"))
    assert [next(endless), next(endless)] == [(0,), (1,)]
    del endless
    with open(f"/proc/self/task/{os.getpid()}/children") as children:
        assert children.read() == ""
    assert "overflow" in refusal(lambda: trace.arrow(counting.format("abs(-9223372036854775000 - i)")))


def check_faults() -> None:
    assert "no such table: sample (try samples)" in refusal(lambda: trace.pandas("SELECT * FROM sample"))
    assert "absent" in refusal(lambda: hiprofiler.Trace("absent"))
    assert "is not a folder" in refusal(lambda: hiprofiler.Trace(sys.argv[1], symfs=["absent"]))
    assert "Put it on the PATH" in refusal(lambda: hiprofiler.Trace(sys.argv[1], program="./absent"))
    with open(sys.argv[1], "rb") as whole, open("-cut", "wb") as cut:
        cut.write(whole.read()[:-100])
    with warnings.catch_warnings(record=True) as caught:
        list(hiprofiler.Trace("-cut").samples())
    assert {(it.category, it.filename) for it in caught} == {(hiprofiler.TraceWarning, __file__)}


for check in check_samples, check_types, check_streaming, check_faults:
    check()
