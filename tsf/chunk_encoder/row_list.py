"""The order of a snapshot's rows: a tree from position to row id."""

from typing import Self

import numpy as np

from tsf.chunk_encoder import pages
from tsf.chunk_encoder.pages import Branch, Page
from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.runs import Runs, ranges_of
from tsf.chunk_encoder.tree import Reach, Tree


class RowList(Tree):
    """Pages hold counts and not positions, so a deletion leaves the pages after it as they are.

    Positions must be in range.
    """

    def _first_keys(self, page: Page, low: int) -> Ints:
        return low + page.offsets[:-1]

    def id_at(self, position: int) -> int:
        assert self.root is not None
        runs, low = self._leaf_of(self.root, position)
        return int(_ids_in(runs, np.int64(position - low)))

    def ids_at(self, positions: Ints) -> Ints:
        ids = np.empty(len(positions), np.int64)
        for runs, low, which in self._leaves_of(positions):
            ids[which] = _ids_in(runs, positions[which] - low)
        return ids

    def find(self, ids: Ints) -> Ints:
        """The positions, ascending, of those ids that are in the list."""
        ids = np.unique(ids)
        found = [np.empty(0, np.int64)]
        level = [(self.root, 0)] if self.root else []
        while level:
            level = [
                (node, low)
                for node, low in level
                if ids.searchsorted(node.least_id) < ids.searchsorted(node.greatest_id, "right")
            ]
            below = []
            loaded = pages.load([node for node, _ in level], self.reader)
            for page, (_, low) in zip(loaded, level, strict=True):
                firsts = self._first_keys(page, low)
                if isinstance(page, Branch):
                    below += list(zip(page.children, firsts.tolist(), strict=True))
                    continue
                starts, stops = ids.searchsorted(page.ids), ids.searchsorted(page.ids + page.counts)
                for run in np.flatnonzero(starts < stops).tolist():
                    found.append(ids[starts[run] : stops[run]] - page.ids[run] + firsts[run])
            level = below
        return np.sort(np.concatenate(found))

    def appended(self, first_id: int, count: int) -> Self:
        new = Runs.of_rows(first_id, count)
        if self.root is None:
            return self._over(pages.leaves_for(new))
        end = np.array([len(self)])
        return self._edited(self.root, end, end + 1, lambda runs, *_: Runs.concatenate([runs, new]))

    def without(self, positions: Ints) -> Self:
        """`positions` must ascend and be distinct."""
        if self.root is None or not len(positions):
            return self
        starts, stops = ranges_of(positions)

        def cut(runs: Runs, reach: Reach, touching: slice) -> Runs:
            firsts = self._first_keys(runs, reach.low)
            return runs.without(firsts, starts[touching], stops[touching])

        return self._edited(self.root, starts, stops, cut)


def _ids_in(runs: Runs, offsets: Ints | np.int64) -> Ints:
    run = runs.offsets.searchsorted(offsets, "right") - 1
    return runs.ids[run] + (offsets - runs.offsets[run])
