"""The contract of `Store`, on every kind of store."""

import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.filesystems import Folders
from tsf.errors import CorruptionError, NotFoundError
from tsf.storage import open_store

DATA = random.Random(0).randbytes(100_000)


@pytest.fixture
def fsspec_url(tmp_path):
    return f"{Folders.protocol}://{tmp_path}/dataset"


@pytest.fixture(params=["local", "memory", "fsspec", "s3"])
def place(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def store(place):
    return open_store(place)


def keys(store, *args, **kwargs):
    return [listed.key for listed in store.list(*args, **kwargs)]


def test_put_then_get(store):
    for data in (b"", DATA, bytearray(b"mutable"), memoryview(DATA)[5:50]):
        store.put("a/b/c", data)
        assert store.get("a/b/c") == bytes(data)
        assert type(store.get("a/b/c")) is bytes

    buffer = bytearray(b"before")
    store.put("reused", buffer)
    buffer[:] = b"after!"
    assert store.get("reused") == b"before"


def test_read_into(store):
    store.put("key", DATA)
    for start, size in [(0, 1), (0, len(DATA)), (777, 70_000), (len(DATA) - 1, 1), (5, 0)]:
        buffer = bytearray(size + 2)
        store.read_into("key", start, memoryview(buffer)[1:-1])
        assert buffer == b"\0" + DATA[start : start + size] + b"\0"

    for start in (len(DATA) - 9, len(DATA), len(DATA) + 100):
        with pytest.raises(CorruptionError, match="key is cut short"):
            store.read_into("key", start, memoryview(bytearray(10)))

    store.put("empty", b"")
    with pytest.raises(CorruptionError):
        store.read_into("empty", 0, memoryview(bytearray(1)))


def test_an_absent_key_is_not_found(store):
    assert keys(store) == []
    with pytest.raises(NotFoundError, match="no/such"):
        store.get("no/such")
    with pytest.raises(NotFoundError, match="no/such"):
        store.read_into("no/such", 0, memoryview(bytearray(1)))


def test_create_keeps_the_first_write(store):
    assert store.create("refs/1", b"first")
    assert not store.create("refs/1", b"second")
    assert store.create("refs/1", b"first")
    assert store.check_writable("refs/1", b"first")
    assert store.get("refs/1") == b"first"
    assert keys(store) == ["refs/1"]


def test_racing_creates_have_one_winner(url):
    store, barrier = open_store(url), threading.Barrier(6)

    def race(writer):
        barrier.wait()
        return [store.create(f"refs/{turn}", b"%d" % writer) for turn in range(5)]

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(race, range(6)))
    for turn in range(5):
        winners = [b"%d" % writer for writer, won in enumerate(outcomes) if won[turn]]
        assert winners == [store.get(f"refs/{turn}")]


def test_list_is_in_order_of_key(store):
    names = ["a-b", "a.b", "a/b/c", "a/b0", "a0", "b", ".hidden", "é/ü"]
    for name in names:
        store.put(name, name.encode())
    assert [listed[:2] for listed in store.list()] == [
        (name, len(name.encode())) for name in sorted(names)
    ]
    assert keys(store, "a") == ["a-b", "a.b", "a/b/c", "a/b0", "a0"]
    assert keys(store, "a/") == keys(store, "a/b") == ["a/b/c", "a/b0"]
    assert keys(store, "a/", limit=1) == ["a/b/c"]
    assert keys(store, limit=3) == sorted(names)[:3]
    assert keys(store, limit=0) == keys(store, "c/") == keys(store, "b/") == []


def test_delete(store):
    for key in ("a/1", "a/2", "b"):
        store.put(key, b"x")
    store.delete([])
    store.delete(iter(["a/1", "b", "never/there"]))
    assert keys(store) == ["a/2"]
    store.delete(listed.key for listed in store.list())
    assert keys(store) == []


def test_odd_places_are_ordinary_and_apart(place):
    odd, longer = open_store(f"{place}/a b%20#?[x]*é+/"), open_store(f"{place}/a b%20#?[x]*é+2")
    odd.put("key", b"odd")
    longer.put("other", b"longer")
    out = bytearray(2)
    odd.read_into("key", 1, memoryview(out))
    assert out == b"dd"
    assert keys(odd) == ["key"]
    odd.delete(["key"])
    assert keys(open_store(place)) == ["a b%20#?[x]*é+2/other"]


def test_handles_see_each_other(store, place):
    store.put("a/1", b"1")
    assert keys(store) == ["a/1"]
    pickle.loads(pickle.dumps(store)).put("a/2", b"2")
    open_store(place).put("a/3", b"3")
    assert keys(store) == ["a/1", "a/2", "a/3"]
    assert list(store.map(store.get, keys(store))) == [b"1", b"2", b"3"]
