"""What the studies of very large datasets measure on each, in a fresh process."""

import re
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import torch  # noqa: F401 - a trainer has imported it before it opens a dataset

import tsf
from benchmarks import report
from benchmarks.made_up import CountingStore, opened
from benchmarks.studies import in_fresh_process
from benchmarks.workloads import BATCH_SIZE

MEMORY, RANK, RANKS = "256MB", 37, 64
EARLY_BATCHES = 10


def built_once(folder: Path, build: Callable[[Path], object]) -> Path:
    """The folder appears only when it is whole, so an interrupted run is redone."""
    if not folder.exists():
        build(partial := folder.with_suffix(".partial"))
        partial.rename(folder)
    return folder


def peak_bytes() -> int:
    """Of this process. `getrusage` would count the one that started it, too."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def compared(small: Path, large: Path, decode: dict | None = None) -> str:
    """The large dataset against the small one. Both have a tensor `y` of numbers."""
    few, many = (in_fresh_process(operations, folder) for folder in (small, large))
    sizes = [f"{len(tsf.open(folder, read_only=True)):,} rows" for folder in (small, large)]
    rows = [["", *sizes, "Target", "Met"]]
    for name in few:
        before, after = few[name]["requests"], many[name]["requests"]
        met, ratio = _met(after <= 3 * before), f"{after} ({after / before:.2f}x)"
        rows.append([f"{name}, requests", str(before), ratio, "≤ 3x", met])
    written = [costs["A one-cell commit"]["written"] / 1000 for costs in (few, many)]
    met = _met(written[1] < 200)
    rows.append(["That commit, KB written", *(f"{kb:.1f}" for kb in written), "< 200", met])
    for name, resume in (
        ("First shuffled batch", False),
        (f"Resume at 90%, rank {RANK} of {RANKS}", True),
    ):
        runs = [in_fresh_process(first_batch, folder, decode, resume) for folder in (small, large)]
        seconds, cpu, early, peaks = zip(*runs, strict=True)
        rows += [
            [f"{name}, s", *(f"{s:.2f}" for s in seconds), "≤ 2", _met(seconds[1] <= 2)],
            ["… CPU s", *(f"{s:.2f}" for s in cpu), "", ""],
            [f"… {EARLY_BATCHES} batches, s", *(f"{s:.2f}" for s in early), "", ""],
            ["… peak MB", *(f"{p / 1e6:.0f}" for p in peaks), "< 1,000", _met(peaks[1] < 1e9)],
        ]
    return (
        f"{report.table(rows)}\nEach operation starts from a handle with nothing cached. A first "
        f'batch is timed from `open`, with `memory="{MEMORY}"`. The peak is of the whole process, '
        "torch included, over three windows.\n"
    )


def operations(folder: Path) -> dict[str, Counter]:
    store, costs = CountingStore(str(folder)), {}

    def counted(name: str, operation: Callable):
        store.counts.clear()
        result = operation()
        costs[name] = store.counts.copy()
        return result

    with scratch_branch(folder) as branch:
        ds = counted("Open", lambda: opened(store, branch))
        row, old = int(np.random.default_rng(0).integers(len(ds))), ds.commit_id
        value = counted("A random row", lambda: ds[row])["y"]

        ds = opened(store, branch)

        def change_one_cell() -> None:
            ds["y"][row] = value + 1
            ds.commit("Change one cell")

        counted("A one-cell commit", change_one_cell)
        ds = opened(store, branch)
        changes = counted("Its diff", lambda: list(ds.diff(old).cells()))
        assert changes == [("y", row, value, value + 1)]
    return costs


@contextmanager
def scratch_branch(folder: Path) -> Iterator[str]:
    """For edits that must leave `main` as it is for the next run."""
    ds, name = tsf.open(folder), f"scratch-{uuid.uuid4().hex}"
    ds.checkout(name, create=True)
    try:
        yield name
    finally:
        ds.checkout("main")
        ds.delete_branch(name)


def first_batch(folder: Path, decode: dict | None, resume: bool) -> tuple[float, float, float, int]:
    """Its seconds and CPU seconds, the seconds to `EARLY_BATCHES`, and the peak in bytes."""
    ranks = {"rank": RANK, "world_size": RANKS} if resume else {}
    store = CountingStore(str(folder))
    started, cpu_started = time.perf_counter(), time.process_time()
    ds = opened(store)
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "memory": MEMORY, "decode": decode}
    with ds.pytorch(**options, **ranks) as loader:
        state = loader.state_dict()
        if resume:
            consumed = int(0.9 * len(loader)) * BATCH_SIZE * RANKS
            loader.load_state_dict({**state, "consumed": consumed})
        batches = iter(loader)
        next(batches)
        taken = time.perf_counter() - started, time.process_time() - cpu_started
        deque(islice(batches, EARLY_BATCHES - 1), 0)
        early = time.perf_counter() - started
        deque(islice(batches, 3 * state["window"] // BATCH_SIZE), 0)
    return *taken, early, peak_bytes()


def _met(condition: bool) -> str:
    return "yes" if condition else "no"
