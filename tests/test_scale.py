"""Costs do not grow with the rows. The datasets' pages are real, and their chunks are made up."""

import pickle
import tracemalloc
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest

import tsf
from benchmarks.made_up import CountingStore, make_up, opened

pytestmark = pytest.mark.xdist_group("scale")

BILLION, CHUNK_ROWS = 10**9, 1 << 20
FILES = [bytes([number]) * (50_000 + number) for number in range(167)]  # As many as fill a chunk.
CAPTIONS = [f"{n:x} " * (3 + n * n % 1009 % 17) for n in range(1 << 16)]


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """By their lengths. In both, `x` is a row's position modulo `CHUNK_ROWS`."""
    folders = {rows: tmp_path_factory.mktemp("numbers") for rows in (10**6, BILLION)}
    for rows, folder in folders.items():
        make_up(folder, rows, {"x": np.arange(CHUNK_ROWS, dtype=np.int32)}, commits=4)
    return folders


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Ten million, which is half a terabyte."""
    folder = tmp_path_factory.mktemp("files")
    make_up(folder, 10**7, {"files": FILES, "labels": np.arange(CHUNK_ROWS), "captions": CAPTIONS})
    return folder


@contextmanager
def allocating_under(nbytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()


def test_a_billion_rows_take_at_most_three_times_the_requests_of_a_million(numbers):
    def costs(folder):
        store, found = CountingStore(str(folder)), []
        opened(store).checkout("edited", create=True)
        store.counts.clear()

        def edit(ds):
            ds["x"][765_432] = -1
            ds.commit("One cell")

        def diff(ds):
            assert list(ds.diff("main").cells()) == [("x", 765_432, 765_432, -1)]

        for operate in None, lambda ds: ds[654_321], edit, diff:
            ds = opened(store, "edited")
            if operate:
                store.counts.clear()
                operate(ds)
            found.append(store.counts.copy())
        return found

    for few, many in zip(costs(numbers[10**6]), costs(numbers[BILLION]), strict=True):
        assert 0 < many["requests"] <= 3 * few["requests"]
        assert many["read"] < 100_000 and many["written"] < 20_000


def test_nothing_is_held_for_each_of_a_billion_rows(numbers):
    store, quarter = CountingStore(str(numbers[BILLION])), BILLION // 4
    ds, other = opened(store), opened(store)
    ds.checkout("ours", create=True)
    other.checkout("theirs", create=True)
    with allocating_under(10_000_000):
        assert ds[quarter:][::2][-1]["x"] == (BILLION - 2) % CHUNK_ROWS
        assert ds[::2]["x"].shape == (BILLION // 2,)
        assert "4 GB" in ds.summary()
        assert len(pickle.dumps(tsf.open(store.url)[quarter:])) < 10_000
        with ds:
            ds.append({"x": -1})
        with other:
            other.delete_rows(slice(quarter, 2 * quarter))
            other.delete_rows(other[:quarter])
        ds.merge("theirs")
        assert len(ds) == 2 * quarter + 1
        assert [ds[row]["x"] for row in (0, -1)] == [2 * quarter % CHUNK_ROWS, -1]
        assert len(ds.diff("main").deleted) == 2 * quarter
        ds.checkout("main")
        ds.checkout("whole chunks", create=True)
        with ds:
            ds.delete_rows(slice(BILLION - BILLION % CHUNK_ROWS, None))
        assert ds.compact().cells == 0


def test_a_late_resume_on_one_of_many_ranks_reads_only_its_own_window(numbers):
    store = CountingStore(str(numbers[BILLION]))
    options = {"rank": 37, "world_size": 64, "memory": "100KB"}
    with opened(store).batches(batch_size=64, shuffle=True, return_index=True, **options) as loader:
        loader.load_state_dict({**loader.state_dict(), "consumed": len(loader) * 9 // 10 * 64 * 64})
        with allocating_under(20_000_000):
            batch = next(iter(loader))
    assert np.array_equal(batch["x"], batch["index"] % CHUNK_ROWS)
    assert store.counts["requests"] < 1000  # Two windows of 160 rows, with their indexes.


def test_a_shuffle_pays_little_for_pages_indexes_and_labels(files):
    store = CountingStore(str(files))
    loader = opened(store).batches(
        batch_size=64, shuffle=True, shuffle_window=512, memory="400MB", return_index=True
    )
    with loader:
        assert loader.state_dict()["span"] == 1
        for batch in islice(loader, 64):
            rows = batch["index"]
            assert np.array_equal(batch["labels"], rows % CHUNK_ROWS)
            assert batch["captions"] == [CAPTIONS[row % len(CAPTIONS)] for row in rows]
            assert batch["files"] == [FILES[row % len(FILES)] for row in rows]
    # What is not a file is paid once for each of the 1,024 places that the windows go back to.
    assert store.counts["requests"] - store.counts["read"] // 50_000 < 4.5 * 1024


def test_scattered_rows_do_not_hold_the_whole_index_of_each_chunk(files):
    """Those of the 153 chunks of captions would take 80 MB."""
    ds, rows = opened(CountingStore(str(files))), np.arange(123, 10**7, 60_000)
    with allocating_under(45_000_000):
        found = ds[rows]["captions"].numpy(aslist=True)
    assert found == [CAPTIONS[row % len(CAPTIONS)] for row in rows]
