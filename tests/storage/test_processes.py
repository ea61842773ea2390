"""Stores that the parent has used, in other processes."""

import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.support.children import echo, race_to_create, read_then_write
from tsf.storage import open_store

FORK, SPAWN = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")


def test_a_spawned_child_reads_a_pickled_store(url):
    store = open_store(url)
    store.put("key", b"data")
    read_then_write(store, "key", 4)
    with ProcessPoolExecutor(1, SPAWN) as pool:
        assert pool.submit(read_then_write, store, "key", 3).result() == b"dat"


def test_a_forked_child_leaves_the_parents_connections_alone(proxy):
    store = open_store(proxy.url)
    store.put("key", b"data")
    read_then_write(store, "key", 4)
    parents = {request.port for request in proxy.requests}

    proxy.reset()
    child = FORK.Process(target=read_then_write, args=(store, "key", 3))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert not parents & {request.port for request in proxy.requests}

    proxy.reset()
    assert store.get("from-child") == b"dat"
    assert read_then_write(store, "key", 4) == b"data"
    assert {request.port for request in proxy.requests} == parents


def test_a_forked_child_does_not_close_a_client_that_its_parent_has_dropped(s3_url, garbage_kept):
    store = open_store(s3_url)
    store.put("key", b"data")
    dropped = weakref.ref(store._client._value._fs)
    del store

    def collect():
        gc.collect()
        assert dropped() is not None

    (child := FORK.Process(target=collect)).start()
    child.join()
    gc.collect()
    assert child.exitcode == 0 and dropped() is None


@pytest.mark.parametrize("kind", ["local", "s3"])
def test_racing_processes_have_one_winner(kind, request):
    store = open_store(request.getfixturevalue(f"{kind}_url"))
    store.put("used", b"")
    barrier = FORK.Barrier(3)
    children = [FORK.Process(target=race_to_create, args=(store, w, 10, barrier)) for w in "abc"]
    for child in children:
        child.start()
    for child in children:
        child.join()
    wins = sorted((turn, writer) for writer in "abc" for turn in store.get(f"won/{writer}"))
    assert wins == [(turn, store.get(f"refs/{turn}").decode()) for turn in range(10)]


def test_a_pickle_changes_nothing_in_the_memory_that_it_came_from(memory_url):
    store = open_store(memory_url)
    store.put("deleted", b"old")
    store.put("replaced", b"old")
    pickled = pickle.dumps(store)
    with ProcessPoolExecutor(1, FORK) as pool:
        pool.submit(int).result()  # Forks now, so that the child keeps the old objects.
        store.delete(["deleted"])
        store.put("replaced", b"newer")
        returned = pool.submit(echo, store).result()
    for copy in (pickle.loads(pickled), returned):
        assert [listed[:2] for listed in copy.list()] == [("replaced", 5)]
