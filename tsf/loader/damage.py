"""Reads what can be read of some rows, by halving those among which there is damage."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsf.chunk_encoder.ranges import ReadRange
from tsf.chunk_encoder.records import Ints
from tsf.errors import CorruptionError, Error
from tsf.loader.feed import DAMAGE, Feed
from tsf.loader.reads import OwnReads, Reads, joined
from tsf.table.selection import Selection

_FEWEST_ROWS_TO_HALVE = 16


def read_around_damage(
    rows: Selection,
    read: Callable[[Selection], NDArray[Any]],
    stand_in: Callable[[Selection, Error], object],
    finest: int = 1,
) -> NDArray[Any]:
    """`read(rows)`, but with a stand-in throughout each damaged stretch of up to `finest` rows."""
    try:
        return read(rows)
    except DAMAGE as error:
        if len(rows) <= finest:
            return np.full(len(rows), stand_in(rows, error), object)
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return np.concatenate([read_around_damage(half, read, stand_in, finest) for half in halves])


def plan_around_damage(
    feed: Feed, name: str, positions: Ints, read: ReadRange, kinds: Ints | None
) -> Reads:
    """Like `feed.plan`, but a damaged index fails only the read of the rows near it."""
    with suppress(CorruptionError):
        return feed.plan(name, positions, read, kinds)
    if len(positions) < _FEWEST_ROWS_TO_HALVE:
        zeros = np.zeros(len(positions), np.int64)
        return OwnReads(0, zeros, zeros, np.empty(len(positions), object), zeros, 1, _fail)
    parts = []
    for half in np.array_split(positions.argsort(), 2):
        own_kinds = None if kinds is None else kinds[half]
        parts.append((half, plan_around_damage(feed, name, positions[half], read, own_kinds)))
    return joined(len(positions), parts)


def _fail(*_: object) -> None:
    """So that each batch finds out which of its rows are hit."""
    raise CorruptionError("An index is damaged.")
