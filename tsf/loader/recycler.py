"""Gives batches memory that earlier ones are done with, since fresh pages cost faults."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsf.chunk_encoder.shapes import Shape

_LEAST_BYTES = 1 << 20  # malloc recycles smaller blocks well enough.
_MOST_SPARES = 2


class Recycler:
    def __init__(self) -> None:
        self._spares: dict[int, deque[NDArray[np.uint8]]] = {}

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Like `np.empty`. The memory is used again only once no array or tensor refers to it."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < _LEAST_BYTES:
            return np.empty(shape, dtype)
        spares = self._spares.setdefault(nbytes, deque(maxlen=_MOST_SPARES))
        memory = spares.pop() if spares else np.empty(nbytes, np.uint8)
        # Every view keeps this array alive, because its own base is no array.
        lent = np.frombuffer(memory.data, dtype)
        weakref.finalize(lent, _give_back, weakref.ref(spares), memory).atexit = False
        return lent.reshape(shape)

    def clear(self) -> None:
        self._spares.clear()


def _give_back(spares: "weakref.ref[deque[Any]]", memory: NDArray[np.uint8]) -> None:
    if (still_wanted := spares()) is not None:
        still_wanted.append(memory)
