"""The commits and their names, for the page's graph and its switch of version."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from tsf.version_control.commit import Commit
from tsf.version_control.refs import Refs
from tsf.version_control.repository import Repository
from tsf.viewer.texts import text_of


def names(refs: Refs) -> dict[str, Any]:
    return {
        "branches": sorted(refs.branches.items()),
        "tags": sorted(refs.tags.items()),
        "saved": sorted(refs.views),
    }


def commits(repository: Repository, also: Iterable[str], count: int) -> dict[str, Any]:
    """The newest of every branch and tag, each before its parents."""
    refs = repository.refs()
    found = list(islice(repository.history.ancestors({*refs.versions, *also}), count + 1))
    listed = [_described(stored.commit, refs) for stored in found[:count]]
    return {"commits": listed, "more": len(found) > count, **names(refs)}


def _described(commit: Commit, refs: Refs) -> dict[str, Any]:
    return {
        "id": commit.id,
        "parents": commit.parents,
        "message": text_of(commit.message, full=False),
        "author": text_of(commit.author, full=False),
        "time": commit.time.isoformat(),
        "expired": commit.id in refs.expired and commit.id not in refs.heads,
    }
