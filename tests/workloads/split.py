"""Spends 50 : 30 : 20 of its time under three callers, in calls of under a millisecond.

Usage: split.py SECONDS [split | through-c | threads | sleep | coroutines | deep]
"""

import sys
import threading
import time


def spin(count: int) -> int:
    total = 0
    for index in range(count):
        total += index * index
    return total


def half(scale: int) -> int:
    return spin(5 * scale)


def third(scale: int) -> int:
    return spin(3 * scale)


def fifth(scale: int) -> int:
    return spin(2 * scale)


def split() -> None:
    # Samples fall into step with rounds of one length.
    scale = 500 + hash((time.monotonic_ns(),)) % 1000
    half(scale)
    third(scale)
    fifth(scale)


def compare(_one: int, _other: int) -> int:
    return spin(2000) % 3 - 1


def through_c() -> None:
    import ctypes

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 32)(), 32, 4, callback)


def threads() -> None:
    thread = threading.Thread(target=lambda: [split() for _ in range(40)])  # type: ignore[func-returns-value]
    thread.start()
    thread.join()


def nap() -> None:
    time.sleep(0.0006)


def doze() -> None:
    time.sleep(0.0006)


def sleep() -> None:
    nap()
    doze()


async def größer() -> None:
    import asyncio

    for _ in range(20):
        split()
        await asyncio.sleep(0)


def coroutines() -> None:
    import asyncio

    asyncio.run(größer())


def deep(levels: int = 300) -> None:
    if levels:
        deep(levels - 1)
    else:
        split()


def main() -> None:
    work = globals()[(sys.argv[2:] or ["split"])[0].replace("-", "_")]
    work()
    print("ready", flush=True)
    end = time.process_time() + float(sys.argv[1])
    while time.process_time() < end:
        work()


main()
