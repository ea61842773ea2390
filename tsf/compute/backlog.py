"""The stale rows that a run has yet to hand out, in the dataset's order."""

import numpy as np

from tsf.chunk_encoder.id_set import IdSet


class Backlog:
    """It holds ranges of positions, so a billion new rows cost no more than one."""

    def __init__(self, positions: IdSet) -> None:
        self._positions = positions
        self._ends = np.cumsum(self._positions.stops - self._positions.starts)
        self._total, self._taken = len(positions), 0

    def __len__(self) -> int:
        return self._total - self._taken

    def take(self, count: int) -> IdSet:
        """The positions of the next rows. There must be some."""
        start, stop = self._taken, min(self._total, self._taken + count)
        first, last = self._ends.searchsorted([start, stop - 1], "right")
        starts = self._positions.starts[first : last + 1].copy()
        stops = self._positions.stops[first : last + 1].copy()
        starts[0] = stops[0] - (self._ends[first] - start)
        stops[-1] -= self._ends[last] - stop
        self._taken = stop
        return IdSet(starts, stops)
