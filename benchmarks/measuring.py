"""How the benchmarks take time and memory."""

import os
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def least_seconds(
    work: Callable[[], object], repeats: int, clock: Callable[[], float] = time.process_time
) -> float:
    def once() -> float:
        start = clock()
        work()
        return clock() - start

    return min(once() for _ in range(repeats))


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def allocated_megabytes(work: Callable[[], object]) -> float:
    """The most that Python and numpy hold at once for this work."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def peak_megabytes(pid: int | str = "self") -> float:
    """Of a whole process, on Linux. `getrusage` would count its parent's, from before the exec."""
    status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def in_new_process(work: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """So that the peak memory is this work's alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments, **options).result()
