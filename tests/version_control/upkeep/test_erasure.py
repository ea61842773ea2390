from datetime import timedelta

import numpy as np
import pytest

import tsf
from tests.support.versions import at, columns_of, fork, started, stored


def holds(url, secret):
    return any(secret in data for data in stored(url).values())


def test_no_byte_of_a_row_is_left_and_every_other_row_still_reads(url, small_pages):
    ds = started(url, x=range(20), file=[b"SECRET-1" if i == 3 else b"%d" % i for i in range(20)])
    ds.tag("v1")
    before = columns_of(ds)
    for number, branch in enumerate(["side", "deleted"], 2):
        with fork(ds, branch) as side:
            side["file"][3] = b"SECRET-%d" % number
    ds.delete_branch("deleted")
    with ds:
        ds["file"][3] = b"SECRET-never committed"
        ds["file"][3] = b"SECRET-expired"
        ds["file"][4] = b"kept"
    with ds:
        ds["file"][3] = b"SECRET-4"
    ds.expire(timedelta(0))
    ds.compact()
    ds["file"][[3] * 30] = [b"SECRET-reset"] * 30
    ds.reset()

    assert ds.erase([3]).rows == 1

    assert not holds(url, b"SECRET")
    assert at(url, "v1") == {name: [*v[:3], None, *v[4:]] for name, v in before.items()}
    assert at(url, "side") == {name: [*v[:3], *v[4:]] for name, v in before.items()}
    assert (len(ds), ds["file"][3], ds.verify().ok) == (19, b"kept", True)


@pytest.fixture
def ones(local_url):
    ds = started(local_url, x=np.ones((10, 4, 4, 3), np.uint8))
    ds.tag("v1")
    return ds


def test_an_old_version_knows_that_it_has_a_gap(ones):
    ones.erase(3)
    old = tsf.open(ones.url, version="v1")
    assert old["x"].shapes()[2:5] == [(4, 4, 3), None, (4, 4, 3)]
    with pytest.raises(tsf.ShapeError, match="None"):
        old["x"].numpy()
    assert next(iter(old.batches(batch_size=10)))["x"][3] is None
    assert next(iter(ones.batches(batch_size=10)))["x"].shape == (9, 4, 4, 3)


@pytest.mark.parametrize("warm", [False, True])
def test_readers_that_were_open_follow(ones, warm):
    readers = [tsf.open(ones.url, version="v1") for _ in range(3)]
    loaders = [readers[2].batches(batch_size=10, decode=d) for d in (None, {"x": tsf.Resize(2)})]
    for reader in readers if warm else ():
        reader._source.selection().extents(reader._source.schema().column("x"))
    ones.erase(3)

    assert (readers[0]["x"][3], readers[0]["x"][4].all()) == (None, True)
    assert [value is None for value in readers[1]["x"]] == [i == 3 for i in range(10)]
    for loader in loaders:  # Each has promised batches with no gap.
        with pytest.raises(tsf.Error, match="erased"):
            list(loader)


def test_a_version_that_was_let_go_never_reads_as_none(ones):
    with ones:
        ones["x"][5] = np.zeros((4, 4, 3), np.uint8)
    stale = tsf.open(ones.url, version="v1")
    ones.delete_tag("v1")
    ones.expire(timedelta(0))
    ones.erase(3)
    with pytest.raises(tsf.CorruptionError, match="gone"):
        stale["x"][5]


def test_erased_rows_do_not_come_back(ones):
    late = tsf.open(ones.url)
    late.create_tensor("copy", "bytes")[:] = [
        b"SECRET" if row == 3 else b"other" for row in range(10)
    ]
    ones.erase(3)
    late.commit("After the erasure")
    late.gc(older_than=timedelta(0))
    assert (list(late["copy"]), holds(ones.url, b"SECRET")) == ([b"other"] * 9, False)
    ones.restore("v1")
    assert len(ones) == 9


def test_a_compaction_that_an_erasure_overtakes_raises(ones, spy):
    def erase(operation):
        if operation.op == "put":
            spy.reset()
            tsf.open(ones.url).erase(3)

    with ones:
        ones["x"][0] = np.zeros((4, 4, 3), np.uint8)
    spy.after = erase
    with pytest.raises(tsf.ConflictError):
        ones.compact()


def test_a_push_from_a_copy_that_has_not_erased_spares_writers_and_leaves_no_bytes(
    tmp_path, small_pages
):
    ds, clone = started(tmp_path / "a", file=[b"SECRET", b"b"]), tmp_path / "b"
    tsf.copy(ds.url, clone)
    ds.erase(0)
    ds.extend({"file": [b"uncommitted" * 10] * 5})
    side = fork(tsf.open(clone))
    for value in (b"SECRET 2", b"SECRET 3"):
        with side:
            side["file"][0] = value
        tsf.copy(clone, ds.url, branches=["side"])
        assert (at(ds.url, "side"), holds(ds.url, b"SECRET")) == ({"file": [b"b"]}, False)
    ds.commit("Still whole")
    assert (len(ds), ds.verify().ok) == (6, True)


def test_a_stand_in_that_was_cleaned_up_is_sent_again(tmp_path):
    ds, mirror = started(tmp_path / "a", x=[0]), tmp_path / "b"
    with fork(ds) as side:
        side.extend({"x": [1, 2]})
    side.erase(1)
    tsf.copy(ds.url, mirror)
    tsf.open(mirror).delete_branch("side")
    tsf.open(mirror).gc(older_than=timedelta(0))
    tsf.copy(ds.url, mirror)
    assert at(mirror, "side") == {"x": [0, 2]}


def test_rows_that_only_history_has_are_erased_through_a_view(memory_url):
    ds = started(memory_url, file=[b"SECRET", b"other"])
    first = ds.commit_id
    with ds:
        ds.delete_rows(0)
    head = ds.commit_id
    ds.erase(ds.diff(first).deleted)
    assert (at(ds.url, first), ds.commit_id) == ({"file": [None, b"other"]}, head)
    assert not holds(ds.url, b"SECRET")


def test_copies_follow_and_keep_what_only_they_still_have(tmp_path):
    ds, mirror = started(tmp_path / "a", file=[b"SECRET", b"old", b"c"]), tmp_path / "b"
    first = ds.commit_id
    tsf.copy(ds.url, mirror)
    with fork(tsf.open(mirror), "theirs") as theirs:
        theirs["file"][0] = b"SECRET too"
    with ds:
        ds["file"][1] = b"new"
    ds.expire(timedelta(0))
    ds.erase(0)

    tsf.copy(ds.url, mirror)
    tsf.copy(ds.url, tmp_path / "fresh")
    tsf.copy(mirror, ds.url)

    for url in (mirror, ds.url):
        assert at(url, first) == {"file": [None, b"old", b"c"]}
        assert at(url, "theirs") == {"file": [b"old", b"c"]}
    for url in (mirror, ds.url, tmp_path / "fresh"):
        assert at(url) == {"file": [b"new", b"c"]}
        assert not holds(url, b"SECRET")
        assert tsf.open(url).verify().ok


def test_a_disk_cache_drops_what_was_erased_when_it_is_next_used(tmp_path):
    ds, cache = started(tmp_path / "a", file=[b"SECRET", b"b"]), tsf.Cache(tmp_path / "c", "1MB")
    list(ds.batches(cache=cache))
    assert holds(tmp_path / "c", b"SECRET")
    ds.erase(0)
    assert [batch["file"] for batch in ds.batches(cache=cache)] == [[b"b"]]
    assert not holds(tmp_path / "c", b"SECRET")
