"""The log of refs: the only thing in a dataset that moves.

Each entry holds every branch and tag. A change creates the next entry if it is absent, so of two
writers exactly one wins, and there is no lock that could go stale.
"""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tsf.chunk_encoder import records
from tsf.errors import ConflictError, CorruptionError, NotFoundError
from tsf.storage import Store, keys
from tsf.version_control import marker

_ATTEMPTS = 100


@dataclass(frozen=True)
class Refs:
    """Names and their commit ids. A branch that has no commit yet has None."""

    sequence: int
    branches: Mapping[str, str | None]
    tags: Mapping[str, str] = field(default_factory=dict)
    reader_features: list[str] = field(default_factory=list)
    writer_features: list[str] = field(default_factory=list)


class RefLog:
    def __init__(self, store: Store, dataset_id: str, first_key: str = "") -> None:
        """`first_key` is what lists first under `refs/`, if that has just been looked up."""
        self._first_key = first_key
        self._store = store
        self._dataset_id = dataset_id
        self._known: Refs | None = None

    def start(self, branch: str) -> Refs:
        refs = Refs(0, {branch: None})
        self._create(refs)
        return refs

    def newest(self) -> Refs:
        sequence = self._newest_listed()
        if self._known is not None and self._known.sequence >= sequence:
            refs: Refs | None = self._known
            following = self._entry(self._known.sequence + 1)
        else:
            refs, following = self._store.map(self._entry, [sequence, sequence + 1])
        while following is not None:  # Not every store lists in order, or at once.
            refs, following = following, self._entry(following.sequence + 1)
        if refs is None:
            raise records.damaged(keys.ref_entry(self._dataset_id, sequence), "is missing")
        marker.check_features(refs.reader_features, "read")
        self._known = refs
        return refs

    def intact_entries(self) -> Iterator[Refs]:
        """Newest first."""
        for listed in self._store.list(keys.ref_log(self._dataset_id)):
            sequence = keys.ref_sequence(listed.key)
            with suppress(CorruptionError):
                if sequence is not None and (refs := self._entry(sequence)):
                    yield refs

    def update(self, change: Callable[[Refs], Refs]) -> Refs:
        """Publishes `change(refs)`, which is called again whenever another writer got in first."""
        for attempt in range(_ATTEMPTS):
            refs = self.newest()
            marker.check_features(refs.writer_features, "write to")
            changed = replace(change(refs), sequence=refs.sequence + 1)
            self.check_not_replaced()
            if self._create(changed):
                return changed
            time.sleep(random.SystemRandom().uniform(0, min(0.5, 0.005 * 2**attempt)))
        raise ConflictError(f"Other writers got in first {_ATTEMPTS} times in a row. Try again.")

    def _newest_listed(self) -> int:
        prefix, first_key, self._first_key = keys.ref_log(self._dataset_id), self._first_key, ""
        if first_key.startswith(prefix) and (sequence := keys.ref_sequence(first_key)) is not None:
            return sequence
        for limit in (1, None):  # The second pass is for a stray file that lists first.
            for listed in self._store.list(prefix, limit):
                if (sequence := keys.ref_sequence(listed.key)) is not None:
                    return sequence
        self.check_not_replaced()
        raise CorruptionError(
            f"The dataset has nothing under {prefix}: it was only partly created, copied or "
            "deleted. To start again, use tsf.create(url, overwrite=True)."
        )

    def check_not_replaced(self) -> None:
        try:
            same = marker.dataset_id_in(marker.read(self._store)) == self._dataset_id
        except NotFoundError:
            same = False
        if not same:
            raise NotFoundError("The dataset was deleted or replaced after this handle opened it.")

    def _entry(self, sequence: int) -> Refs | None:
        key = keys.ref_entry(self._dataset_id, sequence)
        try:
            data = self._store.get(key)
        except NotFoundError:
            return None

        def parse(record: dict[str, Any]) -> Refs:
            features = record["reader_features"], record["writer_features"]
            return Refs(sequence, record["branches"], record["tags"], *features)

        return records.unseal(data, parse, key)

    def _create(self, refs: Refs) -> bool:
        key = keys.ref_entry(self._dataset_id, refs.sequence)
        record = {
            "write_id": keys.random_name(),
            "time": time.time_ns() // 1000,
            "branches": refs.branches,
            "tags": refs.tags,
            "reader_features": refs.reader_features,
            "writer_features": refs.writer_features,
        }
        created = self._store.create(key, records.seal(record, key))
        if created:
            self._known = refs
        return created
