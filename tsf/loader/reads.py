"""Plans of reads that are made of other plans."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tsf.chunk_encoder.ranges import ReadRange
from tsf.chunk_encoder.records import Ints, offsets_of
from tsf.chunk_encoder.shapes import Shapes
from tsf.errors import CorruptionError
from tsf.loader.feed import Feed, Reads

_FEWEST_ROWS_TO_HALVE = 16


def plan_around_damage(
    feed: Feed, name: str, positions: Ints, read: ReadRange, kinds: Ints | None
) -> Reads:
    """Like `feed.plan`, but a damaged index fails only the read of the rows near it."""
    with suppress(CorruptionError):
        return feed.plan(name, positions, read, kinds)
    if len(positions) < _FEWEST_ROWS_TO_HALVE:
        return _Unplanned(len(positions))
    parts = []
    for half in np.array_split(positions.argsort(), 2):
        own_kinds = None if kinds is None else kinds[half]
        parts.append((half, plan_around_damage(feed, name, positions[half], read, own_kinds)))
    return JoinedReads(len(positions), parts)


class JoinedReads:
    """Several plans, each for some of `count` rows, and each into its own part of one buffer."""

    def __init__(self, count: int, parts: Sequence[tuple[Ints, Reads]]) -> None:
        self._parts = [reads for _, reads in parts]
        self._offsets = offsets_of(np.array([reads.nbytes for reads in self._parts]))
        self._firsts = offsets_of(np.array([len(reads) for reads in self._parts]))
        self.nbytes = int(self._offsets[-1])
        self.starts, self.stops, self.needs = np.empty((3, count), np.int64)
        self.shapes: Shapes = np.empty(count, object)
        for part, (which, reads) in enumerate(parts):
            self.starts[which] = reads.starts + self._offsets[part]
            self.stops[which] = reads.stops + self._offsets[part]
            self.needs[which] = np.where(reads.needs < 0, -1, reads.needs + self._firsts[part])
            self.shapes[which] = reads.shapes

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def run(self, number: int, buffer: memoryview, read: ReadRange, direct: bool) -> None:
        part = int(self._firsts.searchsorted(number, "right")) - 1
        own = buffer[self._offsets[part] : self._offsets[part + 1]]
        self._parts[part].run(number - int(self._firsts[part]), own, read, direct)


class _Unplanned:
    """One read that fails, so that each batch finds out which of its rows are hit."""

    def __init__(self, count: int) -> None:
        self.nbytes = 0
        self.starts, self.stops, self.needs = np.zeros((3, count), np.int64)
        self.shapes: Shapes = np.empty(count, object)

    def __len__(self) -> int:
        return 1

    def run(self, number: int, buffer: memoryview, read: ReadRange, direct: bool) -> None:
        raise CorruptionError("An index is damaged.")
