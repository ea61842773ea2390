"""What a folder adds to the contract: durability, tidiness, and the ways that disks fail."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tsf.errors import AlreadyExistsError, ConflictError, NotFoundError, ReadOnlyError, StorageError
from tsf.storage import keys, open_store


@pytest.fixture
def root(local_url):
    return Path(local_url)


@pytest.fixture
def store(root):
    return open_store(root)


def failing(code):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize(("write", "move"), [("put", "replace"), ("create", "link")])
def test_data_is_synced_before_its_name_appears(store, root, monkeypatch, write, move):
    events, real_move = [], getattr(os, move)
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor)))
    monkeypatch.setattr(os, move, lambda *paths: (events.append("move"), real_move(*paths)))
    getattr(store, write)("a/key", b"data")

    order = [root.parent, root, root / "a/key", "move", root / "a"]
    assert [getattr(event, "st_ino", event) for event in events] == [
        step if step == "move" else step.stat().st_ino for step in order
    ]
    assert events[2].st_size == 4
    assert os.listdir(root / "a") == ["key"]


def test_a_full_disk_leaves_the_old_object_and_nothing_else(store, root, monkeypatch):
    store.put("key", b"old")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(StorageError, match="No space left"):
        store.put("key", b"new")
    with pytest.raises(StorageError, match="No space left"):
        store.create("other", b"new")
    assert os.listdir(root) == ["key"]
    assert store.get("key") == b"old"


def test_create_has_one_winner_without_hard_links(store, root, monkeypatch):
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: store.create(f"{n // 8}", b"%d" % n), range(80)))
    winners = [b"%d" % n for n in range(80) if won[n]]
    assert winners == [store.get(f"{turn}") for turn in range(10)]
    assert len(os.listdir(root)) == 10


def test_a_read_only_folder(store, root):
    store.put("key", b"data")
    root.chmod(0o555)
    try:
        if os.access(root, os.W_OK):
            pytest.skip("this user may write anywhere")
        for write in (store.check_writable, store.put, store.create):
            with pytest.raises(ReadOnlyError):
                write("key", b"data")
        with pytest.raises(ReadOnlyError):
            store.delete(["key"])
        assert store.get("key") == b"data"
    finally:
        root.chmod(0o755)


def test_a_read_only_disk(store, monkeypatch):
    monkeypatch.setattr(os, "mkdir", failing(errno.EROFS))
    with pytest.raises(ReadOnlyError, match="Read-only file system"):
        store.put("key", b"data")


def test_the_spy_sees_each_operation_once(store, spy):
    store.create("a", b"123")
    store.read_into("a", 1, memoryview(bytearray(2)))
    store.get("a")
    store.delete(listed.key for listed in store.list(limit=1))
    assert [(operation.op, operation.key, operation.bytes) for operation in spy.operations] == [
        ("create", "a", 3),
        ("read_into", "a", 2),
        ("get", "a", 3),
        ("list", "", 0),
        ("delete", "a", 0),
    ]


def test_check_writable_writes_nothing(store, root):
    store.put("key", b"data")
    os.utime(root, (0, 0))
    assert store.check_writable("key", b"data")
    assert root.stat().st_mtime == 0


def test_a_root_that_is_a_file(store, root):
    root.write_text("mine")
    with pytest.raises(NotFoundError):
        store.get("a")
    for action in (lambda: store.put("a/b", b""), lambda: [*store.list()]):
        with pytest.raises(AlreadyExistsError, match="is a file"):
            action()
    assert root.read_text() == "mine"


def test_list_hides_only_temporary_files(store, root, tmp_path):
    store.put(".mine", b"1")
    (root / ".tsf-tmp-0123").write_bytes(b"left by a crash")
    (root / "link").symlink_to(tmp_path)
    (root / "broken").symlink_to(tmp_path / "nothing")
    assert [listed.key for listed in store.list()] == [".mine", "broken", "link"]


def test_list_enters_only_the_folders_it_needs(store, root, monkeypatch):
    for key in ("chunks/1", "refs/a/1", "refs/b1/1", "refs/b2/1"):
        store.put(key, b"")
    entered, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: entered.append(Path(path)) or scandir(path))
    assert [listed[:2] for listed in store.list("refs/b", limit=1)] == [("refs/b1/1", 0)]
    assert entered == [root / "refs", root / "refs/b1"]


def test_delete_removes_the_folders_it_empties(store, root):
    for key in ("a/b/1", "a/c/1", "2"):
        store.put(key, b"")
    store.delete(["a/b/1"])
    assert os.listdir(root / "a") == ["c"]
    store.delete(["a/c/1", "2"])
    assert os.listdir(root.parent) == []


def test_delete_spares_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store(".")
    store.put("key", b"")
    store.delete(["key"])
    assert tmp_path.is_dir()


def test_writers_outlast_the_removal_of_their_folders(store, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def churn(key):
        for _ in range(200):
            store.put(key, b"data")
            assert store.get(key) == b"data"
            store.delete([key])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, ["a/b/1", "a/b/2", "a/c/3"]))


def test_a_write_that_a_clean_up_overtakes_is_a_conflict(store):
    def parts():
        yield b"begun"
        store.delete_unfinished(keys.now() + 1)

    with pytest.raises(ConflictError, match="clean-up"):
        store.put_stream("chunks/a", parts(), 5)
    assert list(store.list()) == []
