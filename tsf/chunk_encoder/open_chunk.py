"""A chunk that is being filled. Runs point into it, and read from it, before it is stored."""

from array import array
from typing import Any

import numpy as np

from tsf.chunk_encoder.chunk import Chunk, encode_chunk
from tsf.chunk_encoder.ranges import ReadRange
from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.shapes import Bounds, Shape, shape_array
from tsf.storage import Bytes, Store, keys

CHUNK_BYTES = 8 << 20

# A reader fetches a chunk's whole index, which lists every sample unless they are all alike.
_MOST_ALIKE_SLOTS = 1 << 20
_MOST_VARIED_SLOTS = 1 << 16


class ChunkBuffer:
    """Samples in memory, with the reading methods of a `ChunkIndex`.

    Other threads may read while one adds: readers copy slices, which is atomic, and so never
    hold a view that would stop a buffer from growing.
    """

    def __init__(self) -> None:
        self.stream = bytearray()
        self.offsets = array("q", [0])
        self.shape_numbers = array("q")
        self.shapes: list[Shape | None] = []
        self._numbers: dict[Shape | None, int] = {}
        self._bounded = 0, Bounds()
        self._kind: tuple[int, Shape | None] | None = None
        self._most_slots = _MOST_ALIKE_SLOTS

    @property
    def bounds(self) -> Bounds:
        known, bounds = self._bounded
        if new := self.shapes[known:]:
            bounds = Bounds.union([bounds, Bounds.of(new)])
            self._bounded = known + len(new), bounds
        return bounds

    def room(self, size: int, shape: Shape | None) -> int:
        """How many more such samples fit. An empty chunk takes one of any size."""
        slots = len(self.shape_numbers)
        alike = not slots or (size, shape) == self._kind
        free_slots = (self._most_slots if alike else _MOST_VARIED_SLOTS) - slots
        fitting = min(free_slots, (CHUNK_BYTES - len(self.stream)) // (size or 1))
        return max(fitting, 0 if slots else 1)

    def add(self, data: Bytes, shape: Shape | None, count: int = 1) -> None:
        """Adds `count` samples of one size and shape, given end to end."""
        size = len(data) // count
        if not self.shape_numbers:
            self._kind = size, shape
        elif (size, shape) != self._kind:
            self._most_slots = _MOST_VARIED_SLOTS
        number = self._numbers.get(shape)
        if number is None:
            self.shapes.append(shape)
            number = self._numbers[shape] = len(self.shapes) - 1
        start = len(self.stream)
        self.stream += data
        if count == 1:
            self.offsets.append(start + size)
            self.shape_numbers.append(number)
        else:
            ends = start + size * np.arange(1, count + 1, dtype=np.int64)
            self.offsets.frombytes(ends.tobytes())
            self.shape_numbers.extend(array("q", [number]) * count)

    def truncate(self, slots: int) -> None:
        """Keeps the first `slots` samples, even if `add` was interrupted halfway."""
        del self.stream[self.offsets[slots] :]
        del self.offsets[slots + 1 :]
        del self.shape_numbers[slots:]

    def extents(self, slots: Any) -> tuple[Any, Any, Any]:
        first, last = int(np.min(slots)), int(np.max(slots))
        offsets = _ints(self.offsets[first : last + 2])
        numbers = _ints(self.shape_numbers[first : last + 1])
        slots = slots - first
        distinct, numbers = np.unique(numbers, return_inverse=True)
        shapes = shape_array([self.shapes[number] for number in distinct.tolist()])
        return offsets[slots], offsets[slots + 1], shapes[numbers[slots]]

    def widen(self, starts: Any, stops: Any) -> tuple[Any, Any]:
        return starts, stops

    def read_into(self, start: int, out: memoryview, read: ReadRange) -> None:
        out[:] = self.stream[start : start + len(out)]


def _ints(values: "array[int]") -> Ints:
    return np.frombuffer(values, np.int64)


class OpenChunk:
    """`state` is the buffer until the chunk is durable, and from then on the stored chunk."""

    def __init__(self, buffer: ChunkBuffer, codec: str | None) -> None:
        self.name = keys.random_name()
        self.state: ChunkBuffer | Chunk = buffer
        self._codec = codec

    @property
    def slots(self) -> int:
        state = self.state
        return state.slots if isinstance(state, Chunk) else len(state.shape_numbers)

    @property
    def nbytes(self) -> int:
        state = self.state
        return state.nbytes if isinstance(state, Chunk) else len(state.stream)

    @property
    def bounds(self) -> Bounds:
        return self.state.bounds

    def save(self, store: Store) -> Chunk:
        """Stores the chunk unless that is done. Nothing may be added once this has been called."""
        state = self.state
        if isinstance(state, Chunk):
            return state
        chunk, parts = encode_chunk(
            self.name,
            memoryview(state.stream),
            _ints(state.offsets),
            state.shapes,
            _ints(state.shape_numbers),
            self._codec,
        )
        store.put(keys.chunk(self.name), *parts)
        self.state = chunk
        return chunk


AnyChunk = Chunk | OpenChunk
