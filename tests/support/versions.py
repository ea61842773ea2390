"""Plain views of a dataset's versions and of its store."""

from datetime import timedelta

import tsf
from tsf.storage import open_store

NO_GRACE = timedelta(0)


def plain(value):
    return value.tolist() if hasattr(value, "tolist") else value


def columns_of(readable):
    return {name: [plain(value) for value in tensor] for name, tensor in readable.tensors.items()}


def at(url, version=None):
    """A version's columns, through a handle that has nothing cached."""
    return columns_of(tsf.open(url, version=version, read_only=True))


def named_versions(url):
    if not tsf.exists(url):
        return None
    ds = tsf.open(url, read_only=True)
    return {name: at(url, name) for name in [*ds.branches, *ds.tags]}


def stored(url, prefix=""):
    store = open_store(url)
    return {listed.key: store.get(listed.key) for listed in store.list(prefix)}


def started(url, **columns):
    with tsf.create(url) as ds:
        ds.extend(columns)
    return ds


def fork(ds, name="side"):
    """Another handle, on a new branch."""
    other = tsf.open(ds.url, version=ds.branch)
    other.checkout(name, create=True)
    return other
