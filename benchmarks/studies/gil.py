"""An upper bound on the time for which a photo holds the GIL.

The photos are so small that decoding and resizing, which release it, take almost no time. All the
rest of the CPU time is counted as if it held the GIL.
"""

import os
import tempfile
import time

import numpy as np
import simplejpeg

import tsf
from benchmarks import report
from benchmarks.studies import in_fresh_process
from benchmarks.workloads import BATCH_SIZE

ROWS = 20_000


def run() -> str:
    rows = [["`antialias`", "µs a photo", "Caps a process at, a second"]]
    for antialias in (False, True):
        seconds = in_fresh_process(measure, antialias)
        rows.append([str(antialias), f"{seconds * 1e6:.0f}", f"{1 / seconds:,.0f}"])
    return report.table(rows)


def measure(antialias: bool) -> float:
    if hasattr(os, "sched_setaffinity"):  # One decoding thread, so none spends time contending.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    photo = tsf.read(simplejpeg.encode_jpeg(np.zeros((16, 16, 3), np.uint8)))
    decode = {"x": tsf.RandomResizedCrop(4, antialias=antialias)}
    with tempfile.TemporaryDirectory() as path, tsf.create(path) as ds:
        ds.extend({"x": [photo] * ROWS, "y": range(ROWS)})
        with ds.pytorch(batch_size=BATCH_SIZE, shuffle=True, decode=decode) as loader:
            start = time.process_time()
            sum(1 for _ in loader)
            return (time.process_time() - start) / ROWS
