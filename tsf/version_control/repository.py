"""A stored dataset as a whole: making it, finding its versions, and removing it."""

import heapq
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from tsf.chunk_encoder.reader import Reader
from tsf.chunk_encoder.row_list import RowList
from tsf.errors import (
    AlreadyExistsError,
    CorruptionError,
    Error,
    NotFoundError,
    ReadOnlyError,
    UnsupportedError,
    located,
)
from tsf.storage import Store, keys
from tsf.table.snapshot import Snapshot
from tsf.version_control import commit as commits
from tsf.version_control import marker
from tsf.version_control.commit import Commit, StoredCommit
from tsf.version_control.ref_log import RefLog, Refs

MAIN = "main"

_ID_PREFIX = re.compile("[0-9a-f]{4,32}")
_ENTRIES_SEARCHED = 100


class Version(NamedTuple):
    """`branch` is None at a tag or a commit id; `commit` is None before a branch's first."""

    branch: str | None
    commit: StoredCommit | None

    @property
    def commit_id(self) -> str | None:
        return self.commit.id if self.commit else None


class Repository:
    def __init__(
        self, store: Store, marker_data: bytes, *, single_writer: bool, first_key: str = ""
    ) -> None:
        self.store = store
        self.reader = Reader(store)
        self._refs = RefLog(store, marker.dataset_id_in(marker_data), first_key)
        self._marker_data = marker_data
        self._single_writer = single_writer
        self._known_writable = False

    @classmethod
    def open(cls, store: Store, *, single_writer: bool) -> "Repository":
        def first_key() -> str:
            with suppress(Error):  # The marker's error says more.
                return next((listed.key for listed in store.list(keys.REFS, 1)), "")
            return ""

        marker_data, key = store.map(operator.call, [partial(marker.read, store), first_key])
        return cls(store, marker_data, single_writer=single_writer, first_key=key)

    @classmethod
    def create(cls, store: Store, *, overwrite: bool, single_writer: bool) -> "Repository":
        if exists(store):
            if not overwrite:
                raise AlreadyExistsError(
                    "There is a dataset here. Use tsf.open(), or overwrite=True to replace it."
                )
            _check_writable(store, marker.read(store), single_writer)
            delete(store)
        elif (found := next(store.list(limit=1), None)) is not None:
            if not (overwrite and _holds_only_leftovers(store)):
                raise AlreadyExistsError(
                    f"The place holds other files, such as {found.key!r}. Choose an empty one."
                )
            delete(store)
        repository = cls(
            store, marker.encode(keys.random_name().hex()), single_writer=single_writer
        )
        if not store.create(keys.MARKER, repository._marker_data):
            raise AlreadyExistsError("Another writer has just created a dataset here.")
        try:
            repository.check_writable()
        except UnsupportedError:
            store.delete([keys.MARKER])
            raise
        repository._refs.start(MAIN)
        return repository

    def check_writable(self) -> None:
        if not self._known_writable:
            _check_writable(self.store, self._marker_data, self._single_writer)
            self._known_writable = True

    def refs(self) -> Refs:
        with located(dataset=self.store.url):
            return self._refs.newest()

    def update_refs(self, change: Callable[[Refs], Refs]) -> None:
        """See `RefLog.update`."""
        if not self._known_writable:
            self._refs.check_not_replaced()  # Or the probe could bring the old marker back.
            self.check_writable()
        self._refs.update(change)

    def resolve(self, name: str) -> Version:
        """A branch, a tag, or else a commit id or the start of just one."""
        if not isinstance(name, str):
            raise TypeError(f"A version is named by a str, not by a {type(name).__name__}.")
        try:
            refs = self.refs()
            if name in refs.branches:
                commit_id = refs.branches[name]
                return Version(name, commits.read(self.store, commit_id) if commit_id else None)
        except CorruptionError as error:
            if keys.is_object(keys.commit(name)):  # A whole id needs no refs.
                return Version(None, commits.read(self.store, name))
            raise self._with_way_back(error, name) from None
        if name in refs.tags:
            return Version(None, commits.read(self.store, refs.tags[name]))
        found = list(self.store.list(keys.commit(name), 2)) if _ID_PREFIX.fullmatch(name) else []
        if len(found) > 1:
            raise NotFoundError(f"Several commits start with {name!r}. Give more of the id.")
        if not found:
            known = f"Its branches are {list(refs.branches)[:20]}; tags, {list(refs.tags)[:20]}."
            raise NotFoundError(f"The dataset has no version {name!r}. {known}")
        return Version(None, commits.read(self.store, found[0].key.removeprefix(keys.COMMITS)))

    def _with_way_back(self, error: CorruptionError, name: str) -> CorruptionError:
        for refs in islice(self._refs.intact_entries(), _ENTRIES_SEARCHED):
            if commit_id := refs.branches.get(name) or refs.tags.get(name):
                with suppress(CorruptionError):
                    commits.read(self.store, commit_id)
                    advice = f"The last good commit of {name!r} opens with version={commit_id!r}."
                    return CorruptionError(*error.args, advice)
        return error

    def snapshot_of(self, version: Version) -> Snapshot:
        if version.commit is None:
            return Snapshot(RowList(self.reader))
        stored = version.commit
        return Snapshot.from_record(self.reader, stored.snapshot).committed_as(stored.id)

    def history(self, commit_id: str | None) -> Iterator[Commit]:
        """The commit and its ancestors, each before its parents, read as they are asked for."""
        waiting: list[tuple[int, str, Commit]] = []
        unread, seen = [commit_id] if commit_id else [], set()
        while unread or waiting:
            with located(dataset=self.store.url):
                for found in (commits.read(self.store, name) for name in unread):
                    heapq.heappush(waiting, (-found.generation, found.id, found.commit))
            commit = heapq.heappop(waiting)[2]
            unread = [parent for parent in commit.parents if parent not in seen]
            seen.update(unread)
            yield commit


def _check_writable(store: Store, marker_data: bytes, single_writer: bool) -> None:
    try:
        conditional = store.check_writable(keys.MARKER, marker_data)
    except ReadOnlyError as error:
        raise ReadOnlyError(f"{error} To only read, open with read_only=True.") from error
    if not conditional and not single_writer:
        raise UnsupportedError(
            "The server ignores conditional writes, so two writers could lose each other's "
            "commits. Pass single_writer=True if there is only ever one, or read_only=True."
        )


def exists(store: Store) -> bool:
    """True also for a damaged dataset, but not for a stranger's file of the marker's name."""
    try:
        data = store.get(keys.MARKER)
    except NotFoundError:
        return False
    return b'"format": "tsf"' in data or next(store.list(keys.REFS, 1), None) is not None


def _holds_only_leftovers(store: Store) -> bool:
    """As from a handle that went on writing after its dataset was deleted."""
    return next(store.list(limit=1), None) is not None and all(
        keys.is_object(listed.key) for listed in store.list()
    )


def delete(store: Store) -> None:
    """Removes only what tsf wrote. If it is cut short, it can be run again."""
    if not exists(store) and not _holds_only_leftovers(store):
        raise NotFoundError("There is no dataset here, so nothing was deleted.")
    for prefix in (keys.REFS, keys.COMMITS, keys.PAGES, keys.CHUNKS):
        ours = [listed.key for listed in store.list(prefix) if keys.is_object(listed.key)]
        # The newest ref entry lists first and goes last, so no reader takes an older one for it.
        store.delete(ours[1:])
        store.delete(ours[:1])
    store.delete([keys.MARKER])
