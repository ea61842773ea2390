"""Costs do not grow with the rows. The datasets' pages are real, and their chunks are made up."""

import pickle
import tracemalloc
from contextlib import contextmanager
from itertools import islice, zip_longest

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
        ds[5:].save_view("most")
        assert [ds.load_view("most")[row]["x"] for row in (0, -1)] == [ds[5]["x"], -1]
        with ds:
            ds.delete_rows(slice(1000, 1000 + quarter))
        assert f"added=1, deleted={3 * quarter}," in repr(ds.diff("main"))
        ds.checkout("main")
        ds.checkout("whole chunks", create=True)
        with ds:
            ds.delete_rows(slice(BILLION - BILLION % CHUNK_ROWS, None))
        assert ds.compact().cells == 0


@pytest.mark.parametrize("odd", [None, np.zeros(2, np.int32)], ids=["None", "a longer shape"])
def test_one_odd_cell_in_a_billion_is_found_without_a_scan(numbers, odd):
    store, row = CountingStore(str(numbers[BILLION])), BILLION - 2 * CHUNK_ROWS
    ds = opened(store)
    ds["x"][row] = odd
    store.counts.clear()
    for view, stacks in (ds, False), (ds[:row], True), (ds[::2], False), (ds[::-2], True):
        with view.batches(batch_size=2, memory="1MB") as loader:
            assert isinstance(next(iter(loader))["x"], np.ndarray) == stacks
    assert store.counts["requests"] < 100
    ds.create_tensor("late")[row] = [1, 2, 3]
    assert ds[1:]["late"].shape == (BILLION - 1, 3)
    ds.reset()


def test_shapes_found_by_chunk_are_those_of_every_row():
    rng, ds = np.random.default_rng(3), tsf.create("memory://odd-cells", overwrite=True)
    for _ in range(8):
        with ds:
            ds.extend({"x": np.zeros((1000, 2, 3), np.uint8)})
    ds.create_tensor("y")[:7000] = np.zeros(7000)
    for odd in None, (2, 4), (5, 3), (0, 3), (2,), None:
        with ds:
            ds["x"][int(rng.integers(len(ds)))] = odd and np.zeros(odd, np.uint8)
            ds.delete_rows(rng.integers(len(ds), size=3))
    before = ds.commit_id
    ds.erase([3000])
    old = tsf.open(ds.url, version=before)
    for _ in range(16):
        start, step = int(rng.integers(len(old))), int(rng.choice([1, 1, 2, -1, -3]))
        view = old[start::step][: int(rng.integers(1024, 4000))]
        for name in "xy":
            shapes = set(map(_shape_of, view[name].numpy(aslist=True)))
            axes = map(set, zip_longest(*shapes - {None}))
            expected = tuple(lengths.pop() if len(lengths) == 1 else None for lengths in axes)
            assert view[name].shape == (len(view), *expected)
            with view.batches(tensors=[name]) as loader:
                stacks = isinstance(next(iter(loader))[name], np.ndarray)
            assert stacks == (len(shapes) == 1 and None not in shapes)
    tsf.delete(ds.url)


def _shape_of(value):
    return None if value is None else value.shape


def test_a_late_resume_on_one_of_many_ranks_reads_only_its_own_window(numbers):
    store = CountingStore(str(numbers[BILLION]))
    options = {"rank": 37, "world_size": 64, "memory": "100KB"}
    with opened(store).batches(batch_size=64, shuffle=True, return_index=True, **options) as loader:
        loader.load_state_dict({**loader.state_dict(), "consumed": len(loader) * 9 // 10 * 64 * 64})
        with allocating_under(20_000_000):
            batch = next(iter(loader))
    assert np.array_equal(batch["x"], batch["index"] % CHUNK_ROWS)
    assert store.counts["requests"] < 1000  # Two windows of 160 rows, with their indexes.


def test_a_first_batch_that_is_planned_by_itself_leaves_the_order_as_it_is(numbers):
    ds = opened(CountingStore(str(numbers[BILLION])))
    options = {"shuffle": True, "shuffle_window": 1 << 16, "memory": "20MB", "return_index": True}

    def rows(batch_size, count):
        with ds.batches(batch_size=batch_size, **options) as loader:
            loader.load_state_dict(ds.batches(batch_size=8192, **options).state_dict())
            batches = list(islice(loader, count))
        assert all(np.array_equal(b["x"], b["index"] % CHUNK_ROWS) for b in batches)
        return np.concatenate([batch["index"] for batch in batches]).tolist()

    assert rows(64, 128) == rows(8192, 1)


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
