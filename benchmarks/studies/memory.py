"""How much a process grows while it streams ten times `memory` to a slow consumer."""

import threading
import time

import psutil

import tsf
from benchmarks import report
from benchmarks.studies import in_fresh_process, stored
from benchmarks.workloads import BATCH_SIZE, CROP_SIZE

MEMORY, EPOCHS = 160_000_000, 3
CASES = {"photos": (4, 0.07), "small": (11, 0.0005)}  # Copies of the source, and a step's seconds.


def run() -> str:
    rows = [["Data", "Size / `memory`", *(f"Epoch {n + 1}" for n in range(EPOCHS))]]
    for source, (copies, step) in CASES.items():
        folder = stored(source, copies)
        size = sum(path.stat().st_size for path in folder.glob("chunks/*"))
        peaks = in_fresh_process(measure, str(folder), source, step)
        rows.append([source, f"{size / MEMORY:.1f}", *(f"{peak / MEMORY:.2f}" for peak in peaks)])
    return f"Peak growth of the resident set, as a multiple of `memory`.\n\n{report.table(rows)}"


def measure(url: str, source: str, step: float) -> list[int]:
    process, peaks = psutil.Process(), [0]
    before = process.memory_info().rss

    def watch() -> None:
        while True:
            peaks[-1] = max(peaks[-1], process.memory_info().rss - before)
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    decode = {"x": tsf.RandomResizedCrop(CROP_SIZE)} if source == "photos" else None
    ds = tsf.open(url, read_only=True)
    loader = ds.pytorch(batch_size=BATCH_SIZE, shuffle=True, decode=decode, memory=MEMORY)
    for _ in range(EPOCHS):
        for _ in loader:
            time.sleep(step)
        peaks.append(0)
    return peaks[:EPOCHS]
