"""Lets go of old snapshots. Their commits stay in the log, and `gc` frees their data."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import reduce

from tsf.storage import keys
from tsf.version_control.commit import StoredCommit
from tsf.version_control.refs import Refs
from tsf.version_control.repository import Repository


def expire(repository: Repository, before: datetime | timedelta) -> list[str]:
    if isinstance(before, timedelta):
        moment = datetime.now(UTC) - before
    elif isinstance(before, datetime):
        moment = before.astimezone(UTC)
    else:
        raise TypeError(f"before is a datetime, or a timedelta of age; not {before!r}.")
    expired: list[str] = []

    def change(refs: Refs) -> Refs:
        commits = _not_spared(repository.history.ancestors(refs.heads), refs.heads)
        expired[:] = [c.id for c in commits if c.commit.time < moment and c.id not in refs.expired]
        return replace(refs, expired={**refs.expired, **dict.fromkeys(expired, keys.now())})

    repository.history.read_all()
    repository.update_refs(change)
    return expired


def _not_spared(commits: Iterable[StoredCommit], heads: set[str]) -> Iterator[StoredCommit]:
    """All but the heads, their merge bases, the merge bases of those, and so on.

    Each spared commit has a bit, which its ancestors inherit. A merge base is where bits meet
    that no one child had together. `commits` must come before their parents.
    """
    inherited: defaultdict[str, list[int]] = defaultdict(list)
    next_bit = 1
    for commit in commits:
        from_children = inherited.pop(commit.id, [])
        bits = reduce(operator.or_, from_children, 0)
        if commit.id in heads or bits not in from_children:
            bits, next_bit = bits | next_bit, next_bit << 1
        else:
            yield commit
        for parent in commit.commit.parents:
            inherited[parent].append(bits)
