"""Where one tensor's cells lie: a tree from row id to a slot in a chunk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tsf.chunk_encoder import pages
from tsf.chunk_encoder.open_chunk import AnyChunk
from tsf.chunk_encoder.pages import Page
from tsf.chunk_encoder.records import Ints, sorting_order
from tsf.chunk_encoder.runs import CHUNK, SHIFT, STAMP, Runs, ranges_of
from tsf.chunk_encoder.tree import END, Reach, Tree


@dataclass(frozen=True)
class Places:
    """For each of some cells, its chunk's number in `chunks`, and its slot.

    A cell that was never written has chunk number -1, and reads as `None`.
    """

    chunks: list[AnyChunk]
    numbers: Ints
    slots: Ints

    def by_chunk(self) -> Iterator[tuple[AnyChunk, Ints]]:
        """Each chunk that is in use, and which cells lie in it, in order of slot."""
        order = sorting_order((self.numbers << 32) | self.slots)
        edges = self.numbers[order].searchsorted(np.arange(len(self.chunks) + 1))
        for number in np.flatnonzero(np.diff(edges)).tolist():
            yield self.chunks[number], order[edges[number] : edges[number + 1]]


class CellMap(Tree):
    def _first_keys(self, page: Page, low: int) -> Ints:
        return page.ids

    def place_of(self, row_id: int) -> tuple[AnyChunk, int] | None:
        """The chunk and slot of one cell, if it was ever written."""
        if self.root is None:
            return None
        runs, _ = self._leaf_of(self.root, row_id)
        run = int(runs.ids.searchsorted(row_id, "right")) - 1
        if run < 0 or row_id - runs.ids[run] >= runs.counts[run]:
            return None
        place = runs.places[run].tolist()
        return runs.chunks[place[CHUNK]], row_id + place[SHIFT]

    def places_of(self, ids: Ints) -> Places:
        numbers, slots = np.empty((2, len(ids)), np.int64)
        written = np.zeros(len(ids), bool)
        chunks: dict[bytes, tuple[int, AnyChunk]] = {}
        for runs, _, which in self._leaves_of(ids):
            renumbered = np.array(
                [chunks.setdefault(chunk.name, (len(chunks), chunk))[0] for chunk in runs.chunks]
            )
            wanted = ids[which]
            run, written[which] = _runs_holding(runs, wanted)
            numbers[which] = renumbered[runs.places[:, CHUNK]][run]
            slots[which] = wanted + runs.places[:, SHIFT][run]
        numbers[~written], slots[~written] = -1, 0
        return Places([chunk for _, chunk in chunks.values()], numbers, slots)

    def stamps_of(self, ids: Ints) -> Ints:
        """The stamp of the write that set each cell, or 0 if none did."""
        stamps = np.zeros(len(ids), np.int64)
        for runs, _, which in self._leaves_of(ids):
            run, written = _runs_holding(runs, ids[which])
            stamps[which] = runs.places[run, STAMP] * written
        return stamps

    def assigned(self, new: Runs) -> Self:
        """With `new` in place of whatever it overlaps. Its runs must ascend and be disjoint."""
        if self.root is None:
            return self._over(pages.leaves_for(new))

        def overlay(old: Runs, reach: Reach, touching: slice) -> Runs:
            own = new[touching]
            own = own.without(own.ids, np.array([-1, reach.high]), np.array([reach.low, END]))
            both = Runs.concatenate([old.without(old.ids, own.ids, own.ids + own.counts), own])
            return both[both.ids.argsort(kind="stable")]

        return self._edited(self.root, new.ids, new.ids + new.counts, overlay)

    def without(self, ids: Ints) -> Self:
        """`ids` must ascend and be distinct."""
        if self.root is None or not len(ids):
            return self
        starts, stops = ranges_of(ids)

        def cut(runs: Runs, reach: Reach, touching: slice) -> Runs:
            return runs.without(runs.ids, starts[touching], stops[touching])

        return self._edited(self.root, starts, stops, cut)


def _runs_holding(runs: Runs, ids: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """For each id, the nearest run and whether that holds it."""
    run = runs.ids.searchsorted(ids, "right") - 1
    return run, (run >= 0) & (ids < (runs.ids + runs.counts)[run])
