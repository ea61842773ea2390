"""A folder of photos imported beside WebDataset's writer, and imports at ten times the size."""

import os
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import webdataset

import tsf
from benchmarks import report
from benchmarks.runner import BUCKETS
from benchmarks.sources import SOURCES
from benchmarks.studies import in_fresh_process

FOLDER = BUCKETS / "study-importing"
PHOTOS, TABLE_ROWS, TRIALS = 1_000, 50_000, 5


def run() -> str:
    shutil.rmtree(FOLDER, ignore_errors=True)
    SOURCES["photos"].generate_once()
    try:
        return f"{beside_webdataset()}\n{at_ten_times()}"
    finally:
        shutil.rmtree(FOLDER, ignore_errors=True)


def beside_webdataset() -> str:
    source, writers = photos(4 * PHOTOS), {"tsf": tsf.import_from, "WebDataset": write_shards}
    seconds = {name: [] for name in writers}
    for _ in range(TRIALS):
        for name, write in writers.items():
            seconds[name].append(timed(write, source))
    rates = {name: 4 * PHOTOS / np.median(times) for name, times in seconds.items()}
    rows = [[n, f"{rate:,.0f}", f"{rate / rates['WebDataset']:.2f}"] for n, rate in rates.items()]
    table = report.table([["Writer", "Photos a second", "Against WebDataset"], *rows])
    return f"A folder of photos, until all is on disk. The median of {TRIALS}.\n\n{table}"


def at_ten_times() -> str:
    rows = [["Source", "Rows", "Seconds", "Peak growth, MB"]]
    cases = {"folder": (photos, PHOTOS), "csv": (csv, TABLE_ROWS), "parquet": (parquet, TABLE_ROWS)}
    for name, (make, count) in cases.items():
        small = make(10)
        for size in (count, 10 * count):
            seconds, growth = in_fresh_process(measure, make(size), small)
            rows.append([name, f"{size:,}", f"{seconds:.2f}", f"{growth / 1e6:.0f}"])
    return f"Time and resident memory, at one and ten times the size.\n\n{report.table(rows)}"


def measure(source: Path, small: Path) -> tuple[float, int]:
    """A small import comes first, so that loading libraries is not counted."""
    timed(tsf.import_from, small)
    process = psutil.Process()
    sizes = [process.memory_info().rss] * 2

    def watch() -> None:
        while True:
            sizes[1] = max(sizes[1], process.memory_info().rss)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    return timed(tsf.import_from, source), sizes[1] - sizes[0]


def timed(write, source: Path) -> float:
    shutil.rmtree(FOLDER / "out", ignore_errors=True)
    os.sync()
    start = time.perf_counter()
    write(source, FOLDER / "out")
    return time.perf_counter() - start


def write_shards(source: Path, out: Path) -> None:
    out.mkdir()
    with webdataset.ShardWriter(f"{out}/%04d.tar", maxsize=1e9, verbose=0) as writer:
        for label, folder in enumerate(sorted(source.iterdir())):
            for path in sorted(folder.iterdir()):
                writer.write({"__key__": path.stem, "jpg": path.read_bytes(), "cls": label})
    for path in [*out.iterdir(), out]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def photos(count: int) -> Path:
    """Hard links to the source's photos, in a folder for each class."""
    source, folder = SOURCES["photos"], FOLDER / f"photos-{count}"
    for row in range(count):
        path = folder / f"class-{row * 100 // count}" / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(source.path(row % source.size))
    return folder


def table(count: int) -> pa.Table:
    rng = np.random.default_rng(5)
    words = [f"order {number} was sent" for number in rng.integers(0, 10**9, count)]
    return pa.table({"id": np.arange(count), "price": rng.random(count).round(4), "text": words})


def csv(count: int) -> Path:
    pa.csv.write_csv(table(count), path := FOLDER / f"{count}.csv")
    return path


def parquet(count: int) -> Path:
    pa.parquet.write_table(table(count), path := FOLDER / f"{count}.parquet")
    return path
