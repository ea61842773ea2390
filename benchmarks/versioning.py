"""The measure of version operations. Each is timed on a dataset that has just been opened."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

import numpy as np

TURNS = 9
PATIENCE_SECONDS = 90  # for building the history
SLOW_SECONDS = 3  # An operation is not repeated once it has taken this long in all.


def versions(adapter, source: None, url: str, cut_below: float, rows: int, commits: int):
    """`rows` labels, and then `commits` commits that each append one."""
    store, seconds = adapter.Versions(url, np.arange(rows) % 1000), []
    while len(seconds) < commits and sum(seconds) < PATIENCE_SECONDS:
        seconds.append(timed(store.commit, 7)[0])
    commit = median(seconds[-TURNS:])
    metrics = {"rate": 1 / commit, "commit_ms": 1000 * commit, "commits": len(seconds)}

    def on_a_new_handle(operation: Callable, expected: int) -> float:
        store.open()
        taken, result = timed(operation)
        assert result == expected, f"{operation.__name__} gave {result}, not {expected}"
        return taken

    def merge(turn: int) -> float:
        store.diverge(f"side-{turn}", [turn], [rows - 1 - turn])
        store.open()
        taken, _ = timed(store.merge, f"side-{turn}")
        assert store.label(turn) == store.label(rows - 1 - turn) == -1, "the merge lost an edit"
        return taken

    metrics["open_ms"] = typical_ms(lambda _: on_a_new_handle(store.open, rows + len(seconds)))
    metrics["checkout_ms"] = typical_ms(lambda _: on_a_new_handle(store.checkout, rows))
    if hasattr(store, "diff"):
        metrics["diff_ms"] = typical_ms(lambda _: on_a_new_handle(store.diff, 1))
    if hasattr(store, "merge"):
        metrics["merge_ms"] = typical_ms(merge)
    return metrics | {"cut": len(seconds) < commits}


def scattered_merge(adapter, source: None, url: str, cut_below: float, rows: int):
    """Two branches that have each changed one label in a hundred."""
    rng, store = np.random.default_rng(0), adapter.Versions(url, np.arange(rows) % 1000)
    theirs, ours = (np.flatnonzero(rng.random(rows) < 0.01) for _ in range(2))
    store.diverge("side", theirs, ours)
    store.open()
    seconds, _ = timed(store.merge, "side")
    assert all(store.label(int(row)) == -1 for row in [*theirs[::999], *ours[::999]]), "lost edits"
    return {"rate": len(theirs) / seconds, "seconds": seconds}


def timed(operation: Callable, *arguments: object) -> tuple[float, object]:
    start = perf_counter()
    result = operation(*arguments)
    return perf_counter() - start, result


def typical_ms(take_turn: Callable[[int], float]) -> float:
    seconds: list[float] = []
    while len(seconds) < TURNS and sum(seconds) < SLOW_SECONDS:
        seconds.append(take_turn(len(seconds)))
    return 1000 * median(seconds)
