"""The fronts that users hold: `Dataset`, `View` and `Tensor`, and the ways to get one."""

import os
from collections.abc import Mapping
from typing import Any

from tsf.dataset.dataset import Dataset
from tsf.errors import located
from tsf.storage import open_store
from tsf.version_control import repository
from tsf.version_control.repository import MAIN, Repository, Version
from tsf.version_control.workspace import Workspace

__all__ = ["create", "delete", "exists", "open"]

Url = str | os.PathLike[str]


def create(
    url: Url,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    single_writer: bool = False,
) -> Dataset:
    """A new dataset on the branch `main`, at a path, `s3://…`, `memory://…` or any fsspec URL.

    Refuses a place that holds anything; `overwrite` replaces only a tsf dataset.
    `single_writer` allows a server that ignores conditional writes.
    """
    store = open_store(url, storage_options)
    with located(dataset=store.url):
        made = Repository.create(store, overwrite=overwrite, single_writer=single_writer)
        return Dataset(Workspace(made, Version(MAIN, None), read_only=False))


def open(
    url: Url,
    *,
    version: str | None = None,
    read_only: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    single_writer: bool = False,
) -> Dataset:
    """An existing dataset, at a branch (`main` by default), tag, commit id or unique id prefix.

    A tag or commit is read-only. Opening a branch where you cannot write needs `read_only`.
    """
    store = open_store(url, storage_options)
    with located(dataset=store.url):
        found = Repository.open(store, single_writer=single_writer)
        resolved = found.resolve(MAIN if version is None else version)
        workspace = Workspace(found, resolved, read_only=read_only)
        if not read_only and resolved.branch is not None:
            found.check_writable()
        return Dataset(workspace)


def exists(url: Url, *, storage_options: Mapping[str, Any] | None = None) -> bool:
    """Whether there is a dataset at `url`."""
    store = open_store(url, storage_options)
    with located(dataset=store.url):
        return repository.exists(store)


def delete(url: Url, *, storage_options: Mapping[str, Any] | None = None) -> None:
    """Removes a dataset with all its versions. Files that tsf did not write are left."""
    store = open_store(url, storage_options)
    with located(dataset=store.url):
        repository.delete(store)
