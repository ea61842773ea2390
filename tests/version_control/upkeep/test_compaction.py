import numpy as np
import pytest

import tsf
from tests.support.versions import at, columns_of, started


def reads_of(url, spy, rows):
    ds = tsf.open(url)
    spy.reset()
    ds["x"][rows].numpy(aslist=True)
    reads = spy.of("read_into", key="chunks/")
    return len(reads), sum(read.bytes for read in reads)


def test_scattered_cells_are_gathered_and_nothing_else_changes(local_url, spy):
    ds = started(local_url, x=np.arange(200), text=[None, "a"] * 100)
    for row in range(0, 200, 10):
        with ds:
            ds["x"][row] = -row
    with ds:
        ds.delete_rows([5, 6])
        ds.create_tensor("sparse")[7] = 1
    before, ids, old = columns_of(ds), ds.row_ids, ds.commit_id
    assert reads_of(local_url, spy, slice(None))[0] > 40

    report = ds.compact()

    assert (report.commit, report.chunks_before, report.chunks_after) == (ds.commit_id, 23, 3)
    assert reads_of(local_url, spy, slice(None))[0] == 2
    assert (at(local_url), ds.row_ids.tolist()) == (before, ids.tolist())
    assert not ds.diff(old)
    assert ds.compact().commit is None


def test_full_chunks_with_a_few_holes_are_left_alone(local_url):
    ds = started(local_url, x=np.zeros((400, 10_000), np.float32))
    for row in (5, 300):
        with ds:
            ds["x"][row] = np.ones(10_000, np.float32)
    assert ds.compact().cells == 2


def test_order_by_clusters_rows_where_they_are_stored(local_url, spy):
    labels = np.random.default_rng(0).integers(20, size=2000)
    keys = [None if label == 3 else f"class {label}" for label in labels]
    ds = started(local_url, x=np.arange(200_000, dtype=np.int32).reshape(2000, 100), key=keys)
    before = columns_of(ds)
    assert reads_of(local_url, spy, labels == 7)[1] > 250_000

    ds.compact(order_by="key")

    assert reads_of(local_url, spy, labels == 7)[1] < 60_000
    assert at(local_url) == before
    assert ds.compact(order_by="key").commit is None
    with pytest.raises(tsf.SchemaError, match="one number"):
        ds.compact(order_by="x")


def test_what_others_commit_meanwhile_is_kept(memory_url):
    ds = started(memory_url, x=[0, 1, 2])
    with ds:
        ds.append({"x": 3})
    with tsf.open(memory_url) as other:
        other["x"][0] = 10
        other.delete_rows(1)
        other.append({"x": 4})
        other.rename_tensor("x", "y")
    assert ds.compact().cells == 4
    assert at(memory_url) == {"y": [10, 2, 3, 4]}


def test_the_many_pages_of_a_clustered_tensor_come_in_few_reads(local_url, spy):
    labels = np.random.default_rng(0).integers(50, size=10_000)
    started(local_url, y=labels).compact(order_by="y")
    ds = tsf.open(local_url)
    spy.reset()
    assert ds["y"].numpy().tolist() == labels.tolist()
    assert len(spy.of("read_into", key="pages/")) == 1
