"""How ingest and compute gain from a second worker, and ingest's memory at ten times the size."""

import multiprocessing
import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import psutil

import tsf
from benchmarks import report
from benchmarks.runner import BUCKETS
from benchmarks.studies import in_fresh_process

FOLDER = BUCKETS / "study-ingesting"
ROW_BYTES, ROUNDS = 100_000, 40_000
LEAST_GAIN, MOST_GROWTH = 1.7, 1.25


def run(items: int = 2_400, trials: int = 5, gigabytes: tuple[float, float] = (1, 10)) -> str:
    try:
        return f"{with_more_workers(items, trials)}\n{at_two_sizes(gigabytes)}"
    finally:
        shutil.rmtree(FOLDER, ignore_errors=True)


def with_more_workers(items: int, trials: int) -> str:
    rows = [["Call", "One worker, rows a second", "Two workers", "Ratio", "Target"]]
    calls = {
        "`ingest`": (partial(timed_ingest, busy_row), f"at least {LEAST_GAIN}"),
        "`compute`": (timed_compute, f"at least {LEAST_GAIN}"),
        "A bare process pool, storing nothing": (timed_pool, ""),
    }
    seconds = [
        [[in_fresh_process(timed, items, n) for n in (1, 2)] for timed, _ in calls.values()]
        for _ in range(trials)
    ]
    rates = items / np.median(seconds, axis=0)
    for (call, (_, target)), (one, two) in zip(calls.items(), rates, strict=True):
        rows.append([call, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}", target])
    return (
        f"{items:,} rows, each a loop in Python that gives 4 KB, from the start of the workers "
        f"to the last commit. The median of {trials}.\n\n{report.table(rows)}"
    )


def at_two_sizes(gigabytes: tuple[float, float]) -> str:
    header = ["GB", "MB a second", "Mean chunk, MB", "Driver's peak, MB", "All three, MB"]
    rows, peaks = [[*header, "Against the first", "Target"]], []
    for size in gigabytes:
        seconds, driver, total = in_fresh_process(watched, round(size * 1e9 / ROW_BYTES))
        peaks.append(total)
        chunk = size * 1e3 / len(os.listdir(FOLDER / "chunks"))
        figures = [f"{size * 1e3 / seconds:,.0f}", f"{chunk:.1f}"]
        figures += [f"{driver / 1e6:.0f}", f"{total / 1e6:.0f}", f"{total / peaks[0]:.2f}"]
        rows.append([f"{size:g}", *figures, f"flat (under {MOST_GROWTH})" if peaks[1:] else ""])
    return (
        f"Rows of {ROW_BYTES // 1000} KB and a number, from a generator, by two workers onto the "
        f"disk. Memory is resident memory.\n\n{report.table(rows)}"
    )


def busy_row(item: int) -> dict[str, object]:
    state = item
    for _ in range(ROUNDS):
        state = (state * 31 + 7) % 1_000_003
    return {"x": np.full(1000, state, np.int32), "n": item}


def large_row(item: int) -> dict[str, object]:
    words = np.random.SFC64(item).random_raw(ROW_BYTES // 8)
    return {"x": words.view(np.uint8), "n": item}


def fresh_dataset() -> tsf.Dataset:
    shutil.rmtree(FOLDER, ignore_errors=True)
    multiprocessing.set_start_method(None, force=True)  # The default, though this was spawned.
    return tsf.create(FOLDER)


def timed_pool(items: int, workers: int) -> float:
    """What the machine's second core is worth."""
    start = time.perf_counter()
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        pool.map(busy_row, range(items), chunksize=20)
    return time.perf_counter() - start


def timed_compute(items: int, workers: int) -> float:
    def busy_batch(batch: dict) -> list:
        return [busy_row(n)["x"] for n in batch["n"].tolist()]

    with fresh_dataset() as ds:
        ds.extend({"n": np.arange(items)})
    start = time.perf_counter()
    done = ds.compute("x", busy_batch, ["n"], num_workers=workers, progress=False)
    seconds = time.perf_counter() - start
    assert done.rows == items
    return seconds


def timed_ingest(fn: Callable, items: int, workers: int) -> float:
    ds, start = fresh_dataset(), time.perf_counter()
    ds.ingest(iter(range(items)), fn, num_workers=workers, job="study", progress=False)
    seconds = time.perf_counter() - start
    assert ds["n"].numpy().tolist() == list(range(items))
    return seconds


def watched(items: int) -> tuple[float, int, int]:
    """Seconds, the driver's peak, and that of the driver and its workers together."""
    driver, peaks = psutil.Process(), [0, 0]

    def watch() -> None:
        while True:
            with suppress(psutil.NoSuchProcess):
                sizes = [process.memory_info().rss for process in [driver, *driver.children()]]
                peaks[:] = max(peaks[0], sizes[0]), max(peaks[1], sum(sizes))
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    return timed_ingest(large_row, items, 2), *peaks
