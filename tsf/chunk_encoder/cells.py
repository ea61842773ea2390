"""The stored bytes of a batch of cells, side by side in one buffer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.shapes import Shape, Shapes


class Cells(NamedTuple):
    buffer: NDArray[np.uint8]
    starts: Ints
    stops: Ints
    shapes: Shapes

    def take(self, which: slice | Ints) -> "Cells":
        return Cells(self.buffer, self.starts[which], self.stops[which], self.shapes[which])

    def samples(self) -> Iterator[tuple[memoryview, Shape | None]]:
        """Each cell's bytes, still in the buffer, and its shape."""
        buffer = self.buffer.data
        extents = zip(self.starts.tolist(), self.stops.tolist(), self.shapes.tolist(), strict=True)
        return ((buffer[start:stop], shape) for start, stop, shape in extents)

    def stack(self, dtype: np.dtype[Any], shape: Shape) -> NDArray[Any]:
        """A new array of the cells. The buffer must hold only arrays of this dtype and shape."""
        count = len(self.starts)
        size = int(self.stops[0] - self.starts[0]) if count else 0
        if not size:
            return np.empty((count, *shape), dtype)
        return self.buffer.view(dtype).reshape(-1, *shape).take(self.starts // size, axis=0)
