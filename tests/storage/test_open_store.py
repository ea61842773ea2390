"""Which store a URL opens, and what it shows of it."""

import subprocess
import sys

import fsspec
import pytest
from fsspec.registry import known_implementations

from tests.support.filesystems import Folders
from tsf.errors import SchemaError, UnsupportedError
from tsf.storage import open_store


def test_paths_become_absolute_and_nothing_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "a b%41#?"
    for url in (path, path.name, f"./{path.name}/", f"~/{path.name}", path.as_uri()):
        assert open_store(url).url == str(path)
    assert open_store(f"file://localhost{tmp_path}/a b").url == str(tmp_path / "a b")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("url", "kind", "remote"),
    [
        ("memory://a", "MemoryStore", False),
        ("s3://bucket/a", "S3Store", True),
        ("s3a://bucket", "S3Store", True),
        (f"{Folders.protocol}:///a", "FsspecStore", True),
        ("simplecache::memory://a", "FsspecStore", True),
    ],
)
def test_protocols(url, kind, remote):
    store = open_store(url + "/")
    assert (type(store).__name__, store.url, store.remote) == (kind, url, remote)


@pytest.mark.parametrize("url", ["", "file://", "s3://"])
def test_an_empty_url_is_refused(url):
    with pytest.raises(SchemaError, match="names no place"):
        open_store(url)


def test_a_missing_backend_names_what_to_install(monkeypatch):
    with pytest.raises(UnsupportedError, match=r"unknown protocol nosuch://.*pip install"):
        open_store("nosuch://a")
    monkeypatch.setitem(known_implementations, "absent", {"class": "absentfs.FileSystem"})
    with pytest.raises(UnsupportedError, match="pip install absentfs"):
        open_store("absent://a")


def test_a_password_is_not_shown():
    store = open_store("ftp://ada:p@ss:word@127.0.0.1:1/data")
    assert store.url == "ftp://ada:***@127.0.0.1:1/data"


def test_fsspec_sees_the_files_of_a_memory_store(memory_url):
    store, filesystem = open_store(memory_url), fsspec.filesystem("memory")
    store.put("a/ours", b"1")
    filesystem.pipe_file(f"{memory_url}/a/theirs", b"22")
    assert filesystem.cat_file(f"{memory_url}/a/ours") == b"1"
    assert [listed[:2] for listed in store.list()] == [("a/ours", 1), ("a/theirs", 2)]


def test_a_local_store_imports_no_client_library():
    program = """
import sys, tsf.storage
tsf.storage.open_store("data")
assert not {"fsspec", "s3fs", "botocore"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
