"""How fast the photos that a query picks, one in fifty and scattered, stream from S3."""

import os
import shutil
import statistics
from itertools import chain, repeat
from pathlib import Path
from time import perf_counter

import numpy as np
import simplejpeg

import tsf
from benchmarks import report, slow_s3
from benchmarks.runner import BUCKETS, s3_environment
from benchmarks.sources import SOURCES
from benchmarks.studies import in_fresh_process
from benchmarks.workloads import BATCH_SIZE, CROP_SIZE
from tsf.htypes.file import File

ONE_IN, LATENCY_MS = 50, 30
QUERY = "SELECT * WHERE y = 7"
QUALITY = 88  # Both layouts of the source's own files, at quality 95, would take 17 GB.

CASES = [  # What is streamed, its version and query, and the target for its share of the rate.
    ("Unfiltered", "scattered", None, None),
    ("Picked, scattered", "scattered", QUERY, 0.70),
    ("Picked, after `compact`", "main", QUERY, 0.95),
]
# The picked photos fit in the first, so only one epoch fetches them. In the second, all do.
EPOCHS_BY_MEMORY = {"2GB": 1, "100MB": 2}


def run(picked: int = 2000, rounds: int = 5) -> str:
    folder = generated(picked * ONE_IN)
    url = f"s3://{folder.relative_to(BUCKETS)}"
    with slow_s3.serve(BUCKETS, LATENCY_MS) as endpoint:
        trials = in_fresh_process(measure_all, url, s3_environment(endpoint), picked, rounds)
    head = ["Rows", "`memory`", "First batch, s", "Then photos/s", "Of unfiltered", "Target"]
    rows = [[*head, "Photos a request"]]
    for memory in EPOCHS_BY_MEMORY:
        unfiltered = [rate for _, rate, _ in trials[memory, CASES[0][0]]]
        for name, _, _, target in CASES:
            starts, rates, per_request = zip(*trials[memory, name], strict=True)
            share = statistics.median(np.divide(rates, unfiltered))
            figures = f"{statistics.median(starts):.2f}", f"{statistics.median(rates):,.0f}"
            verdict = (f"{share:.0%}", f"{target:.0%}") if target else ("", "")
            rows.append([name, memory, *figures, *verdict, f"{statistics.median(per_request):.1f}"])
    photo_bytes = tsf.open(folder, read_only=True)._source.schema().column("x").mean_bytes
    return (
        f"`{QUERY}` picks {picked:,} of {picked * ONE_IN:,} photos, which keep the source's pixel "
        f"size but are shrunk to {photo_bytes / 1000:.0f} KB by JPEG quality {QUALITY}. Requests "
        f"take {LATENCY_MS} ms. Unfiltered is as many consecutive photos. The first batch "
        "includes opening and the query. Medians of "
        f"{rounds} rounds, each from a new handle.\n\n{report.table(rows)}"
    )


def generated(rows: int) -> Path:
    """The tag `scattered` has the photos as they came, and `main` has them in order of label."""
    folder = BUCKETS / f"study-picked-{rows}" / "data"
    if tsf.exists(folder) and "ready" in tsf.open(folder).tags:
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    source = SOURCES["photos"]
    source.generate_once()
    photos = [shrunk(jpeg) for jpeg in source.samples(0, min(rows, source.size))]
    ds = tsf.create(folder)
    ds.create_tensor("x", htype="image")
    ds.create_tensor("y", dtype="int64")
    labels = np.random.default_rng(0).permutation(rows) % ONE_IN
    ds.extend({"x": [photos[row % len(photos)] for row in range(rows)], "y": labels})
    ds.commit("Add the photos")
    ds.tag("scattered")
    ds.compact(order_by="y")
    ds.tag("ready")
    return folder


def shrunk(jpeg: bytes) -> File:
    pixels = simplejpeg.decode_jpeg(jpeg)
    return tsf.read(simplejpeg.encode_jpeg(pixels, QUALITY, colorsubsampling="420"))


def measure_all(url: str, environment: dict[str, str], picked: int, rounds: int) -> dict:
    os.environ.clear()
    os.environ.update(environment)
    measure(url, "main", QUERY, "2GB", picked, 1)  # Pays for the imports.
    trials = {(memory, name): [] for memory in EPOCHS_BY_MEMORY for name, *_ in CASES}
    for _ in range(rounds):
        for memory, epochs in EPOCHS_BY_MEMORY.items():
            for name, version, query, _ in CASES:
                trials[memory, name].append(measure(url, version, query, memory, picked, epochs))
    return trials


def measure(
    url: str, version: str, query: str | None, memory: str, picked: int, epochs: int
) -> tuple[float, float, float]:
    """Seconds to the first batch, photos a second from then on, and photos for each request."""
    asked = perf_counter()
    ds = tsf.open(url, version=version, read_only=True)
    # A longer stream would be charged for the rows that it reads ahead and never uses.
    rows = ds.query(query) if query else ds[:picked]
    decode = {"x": tsf.RandomResizedCrop(CROP_SIZE)}
    with rows.pytorch(batch_size=BATCH_SIZE, shuffle=True, decode=decode, memory=memory) as loader:
        batches = chain.from_iterable(repeat(loader, epochs))
        next(batches)
        started = perf_counter()
        rate = sum(len(batch["y"]) for batch in batches) / (perf_counter() - started)
        stats = loader.stats()
    photo_bytes = ds._source.schema().column("x").mean_bytes
    return started - asked, rate, stats["bytes"] / photo_bytes / stats["requests"]
