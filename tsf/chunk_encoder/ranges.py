"""The one way that bytes come out of packs and chunks: verified."""

from collections.abc import Callable
from typing import NamedTuple

from tsf.chunk_encoder.records import damaged
from tsf.errors import NotFoundError
from tsf.storage import Store


class Range(NamedTuple):
    store: Store
    key: str
    start: int
    out: memoryview
    intact: Callable[[], bool]
    """Whether `out` now holds what was written."""


ReadRange = Callable[[Range], None]
"""Fills `out` with intact bytes, or raises. The loader brings one that counts and caches."""


def read_range(wanted: Range) -> None:
    try:
        wanted.store.read_into(wanted.key, wanted.start, wanted.out)
    except NotFoundError:
        raise damaged(
            wanted.key, "is missing, unless the dataset was deleted or replaced"
        ) from None
    if not wanted.intact():
        raise damaged(wanted.key)
