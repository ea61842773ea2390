"""One timed trial: `python -m benchmarks.trial JOB` takes JSON, and prints its metrics as JSON.

Each measure checks that the work was really done, outside the clock.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil
import torch

from benchmarks import slow_s3
from benchmarks.sources import CLASSES, SOURCES, Source
from benchmarks.workloads import BATCH_SIZE, CROP_SIZE

BATCH_LAYOUTS = {
    "photos": (torch.uint8, (BATCH_SIZE, 3, CROP_SIZE, CROP_SIZE)),
    "small": (torch.uint8, (BATCH_SIZE, 32, 32, 3)),
    "tokens": (torch.int32, (BATCH_SIZE,)),  # and then the batch's longest row
}


class Stopwatch:
    """Wall time, and the CPU time of this process and its workers."""

    def __init__(self):
        self.cpu_start = cpu_seconds()
        self.start = perf_counter()

    def elapsed(self) -> float:
        return perf_counter() - self.start

    def metrics(self, samples: int) -> dict[str, float]:
        return {
            "rate": samples / self.elapsed(),
            "cpu_per_1000": (cpu_seconds() - self.cpu_start) / samples * 1000,
        }


def cpu_seconds() -> float:
    process = psutil.Process()
    times = [p.cpu_times() for p in (process, *process.children(recursive=True))]
    return sum(t.user + t.system + t.children_user + t.children_system for t in times)


def epochs(adapter, source: Source, url: str, **setting) -> dict[str, float]:
    """Two shuffled epochs. The clock of the first starts before the data is opened."""
    stopwatch = Stopwatch()
    loader = adapter.loader(source, url, **setting)
    metrics = one_epoch(loader, source, stopwatch)
    if url.startswith("s3://"):
        metrics |= slow_s3.traffic(os.environ["AWS_ENDPOINT_URL"])
    return metrics | {"second_rate": one_epoch(loader, source, Stopwatch())["rate"]}


def one_epoch(loader, source: Source, stopwatch: Stopwatch) -> dict[str, float]:
    labels = []
    for batch in loader:
        if not labels:
            first_batch_seconds = stopwatch.elapsed()
            dtype, shape = batch["x"].dtype, batch["x"].shape
        labels.append(batch["y"].numpy().copy())  # a copy, so that the batch can be let go
    metrics = stopwatch.metrics(source.size)

    expected_dtype, expected_shape = BATCH_LAYOUTS[source.name]
    assert dtype == expected_dtype, f"wrong dtype: {dtype}"
    assert shape[: len(expected_shape)] == expected_shape, f"wrong shape: {shape}"
    counts = np.bincount(np.concatenate(labels), minlength=CLASSES)
    assert (counts == source.size // CLASSES).all(), f"wrong label counts: {counts}"

    started_seconds = source.size / metrics["rate"] - first_batch_seconds
    return metrics | {
        "started_rate": (source.size - BATCH_SIZE) / started_seconds,
        "first_batch_ms": first_batch_seconds * 1000,
        "classes": float(np.mean([len(set(y)) for y in labels if len(y) == BATCH_SIZE])),
    }


def ingest(adapter, source: Source, url: str) -> dict[str, float]:
    """Write the source. The clock runs until it is on disk, whether the writer syncs or not."""
    os.sync()
    stopwatch = Stopwatch()
    adapter.write(source, url)
    os.sync()
    metrics = stopwatch.metrics(source.size)

    check_rows(adapter.row_reader(source, url), source, [0, source.size // 2, source.size - 1])
    size = sum(path.stat().st_size for path in Path(url).rglob("*") if path.is_file())
    return metrics | {"stored_mb": size / 1e6}


def random_rows(adapter, source: Source, url: str) -> dict[str, float]:
    """A thousand rows, one at a time, from data that is already open."""
    read = adapter.row_reader(source, url)
    rows = np.random.default_rng(0).integers(source.size, size=1000).tolist()
    read(0)
    start = perf_counter()
    for row in rows:
        read(row)
    seconds = (perf_counter() - start) / len(rows)

    check_rows(read, source, rows)
    return {"rate": 1 / seconds, "row_us": seconds * 1e6}


def check_rows(read, source: Source, rows: list[int]) -> None:
    for row in rows:
        sample, label = read(row)
        [expected] = source.samples(row, row + 1)
        assert bytes(sample) == bytes(expected) and label == source.label(row), f"row {row} differs"


def appends(adapter, source: None, url: str) -> dict[str, float]:
    """A million tiny rows, one call each. The last tenth should take as long as the first."""
    tenth, sample, laps = 100_000, np.arange(16, dtype=np.int32), []
    stopwatch = Stopwatch()
    with adapter.appender(url) as append:
        for _ in range(10):
            start = perf_counter()
            for label in range(tenth):
                append({"x": sample, "y": label})
            laps.append(perf_counter() - start)
    metrics = stopwatch.metrics(10 * tenth)

    last_sample, last_label = adapter.row_reader(source, url)(10 * tenth - 1)
    assert bytes(last_sample) == bytes(sample) and last_label == tenth - 1, "the last row differs"
    return metrics | {"slowdown": laps[-1] / laps[0]}


MEASURES = {measure.__name__: measure for measure in (epochs, ingest, random_rows, appends)}

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    adapter = importlib.import_module(f"benchmarks.adapters.{job['adapter']}")
    measure = MEASURES[job["measure"]]
    print(json.dumps(measure(adapter, SOURCES.get(job["source"]), job["url"], **job["setting"])))
