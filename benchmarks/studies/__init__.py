"""Measurements of tsf alone. Each module's `run()` returns a Markdown report."""

import multiprocessing
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.adapters import tsf as adapter
from benchmarks.runner import BUCKETS
from benchmarks.sources import SOURCES


def stored(source: str, copies: int = 1) -> Path:
    """A new dataset that holds the source so many times over."""
    folder = BUCKETS / f"study-{source}" / "data"
    shutil.rmtree(folder, ignore_errors=True)
    SOURCES[source].generate_once()
    adapter.write(SOURCES[source], str(folder), copies)
    return folder


def in_fresh_process(function: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
