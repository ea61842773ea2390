"""A real dataset of a billion small rows, against one of a million."""

import pickle
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tsf
from benchmarks import report
from benchmarks.made_up import CountingStore, opened
from benchmarks.sources import BENCH_DIR, CLASSES
from benchmarks.studies import costs, in_fresh_process

ROWS_AT_A_TIME = 1 << 20


def run(rows: int = 1_000_000_000, few_rows: int = 1_000_000) -> str:
    small, large = stored(few_rows), stored(rows)
    size = sum(path.stat().st_size for path in large.glob("chunks/*"))
    peaks = [int(folder.with_suffix(".peak").read_text()) / 1e6 for folder in (small, large)]
    few, many = (in_fresh_process(the_rest, folder) for folder in (small, large))
    table = [
        ["", *(f"{count:,} rows: {what}" for count in (few_rows, rows) for what in ("ms", "MB"))]
    ]
    table += [[name, *(f"{figure:,.1f}" for figure in few[name] + many[name])] for name in few]
    return (
        f"{rows:,} rows of two numbers take {size / 1e9:.1f} GB. The process that wrote them in "
        f"one commit peaked at {peaks[1]:,.0f} MB, torch included, against {peaks[0]:,.0f} MB "
        f"for {few_rows:,} rows.\n\n"
        f"{costs.compared(small, large)}\n"
        f"Other calls: their CPU time while traced, and the most that they allocate.\n\n"
        f"{report.table(table)}"
    )


def stored(rows: int) -> Path:
    folder = BENCH_DIR / "sources" / f"rows-{rows}"
    return costs.built_once(folder, lambda partial: in_fresh_process(build, partial, rows))


def build(folder: Path, rows: int) -> None:
    """`x` is each row's number, and `y` its class, by which the rows are sorted."""
    with tsf.create(folder, overwrite=True) as ds:
        for start in range(0, rows, ROWS_AT_A_TIME):
            numbers = np.arange(start, min(start + ROWS_AT_A_TIME, rows))
            classes = numbers * CLASSES // rows
            ds.extend({"x": numbers.astype(np.uint32), "y": classes.astype(np.int16)})
    folder.with_suffix(".peak").write_text(str(costs.peak_bytes()))


def the_rest(folder: Path) -> dict[str, tuple[float, float]]:
    figures, store = {}, CountingStore(str(folder))
    tsf.open(folder)[:1].query("SELECT * WHERE x > 5")  # Imports are not traced.

    def traced(name: str, call: Callable):
        tracemalloc.start()
        started, result = time.process_time(), call()
        figures[name] = (
            1000 * (time.process_time() - started),
            tracemalloc.get_traced_memory()[1] / 1e6,
        )
        tracemalloc.stop()
        return result

    with costs.scratch_branch(folder) as ours, costs.scratch_branch(folder) as theirs:
        ds, other = opened(store, ours), opened(store, theirs)
        rows, base = len(ds), ds.commit_id
        quarter = rows // 4
        last = traced("A slice of a slice, read", lambda: ds[quarter:][-1000:]["x"].numpy())
        assert last.tolist() == list(range(rows - 1000, rows))
        assert traced("`compact`, with nothing to do", ds.compact).cells == 0
        traced("`summary`", ds.summary)
        assert traced("`shape`", lambda: ds[::2]["x"].shape) == (-(-rows // 2),)
        traced("Pickle a view", lambda: pickle.dumps(tsf.open(folder)[quarter:]))
        limited = traced("A query with `LIMIT`", lambda: ds.query("SELECT * WHERE x > 5 LIMIT 3"))
        assert limited.indices.tolist() == [6, 7, 8]
        traced("`append` and commit", lambda: (ds.append({"x": 0, "y": None}), ds.commit("Append")))
        traced("`summary`, now with a `None`", ds.summary)
        traced("Delete a quarter", lambda: other.delete_rows(slice(quarter, 2 * quarter)))
        other.commit("Delete a quarter")
        traced("Merge that", lambda: ds.merge(theirs))
        assert len(ds) == rows - quarter + 1 and ds[quarter]["x"] == 2 * quarter
        assert traced("Its diff", lambda: len(ds.diff(base).deleted)) == quarter
        traced("`log`", lambda: list(ds.log()))
        traced("`gc`, dry", lambda: ds.gc(dry_run=True))
    return figures
