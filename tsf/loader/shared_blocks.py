"""Keeps blocks of which a window uses little, such as those of labels, for the next windows."""

from functools import partial

from tsf.chunk_encoder.ranges import Range, ReadRange
from tsf.loader.feed import Reads
from tsf.storage.lru import LRU

_LONGEST_KEPT_READ, _ENTRY_BYTES = 64 << 10, 500


class SharingBlocks:
    """The same reads, except that a short one which `kept` holds makes no request."""

    def __init__(self, reads: Reads, kept: LRU) -> None:
        self._reads, self._kept = reads, kept
        self.nbytes, self.starts, self.stops = reads.nbytes, reads.starts, reads.stops
        self.shapes, self.needs = reads.shapes, reads.needs

    def __len__(self) -> int:
        return len(self._reads)

    def run(self, number: int, buffer: memoryview, read: ReadRange, direct: bool) -> None:
        self._reads.run(number, buffer, partial(self._read, read), direct)

    def _read(self, read: ReadRange, wanted: Range) -> None:
        key = wanted.store.url, wanted.key, wanted.start, len(wanted.out)
        if (data := self._kept.get(key)) is not None:
            wanted.out[:] = data
            return
        read(wanted)
        if len(wanted.out) <= _LONGEST_KEPT_READ:
            self._kept.put(key, bytes(wanted.out), len(wanted.out) + _ENTRY_BYTES)
