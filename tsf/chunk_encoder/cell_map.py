"""Where one tensor's cells lie: a tree from row id to a slot in a chunk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tsf.chunk_encoder import pages
from tsf.chunk_encoder.open_chunk import AnyChunk
from tsf.chunk_encoder.pages import Page
from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.runs import CHUNK, SHIFT, STAMP, Runs, ranges_of
from tsf.chunk_encoder.tree import END, Reach, Tree


@dataclass(frozen=True)
class Places:
    """For each of some cells, its chunk's number in `chunks`, its slot and its stamp.

    A cell that was never written has chunk number -1 and stamp 0, and reads as `None`.
    """

    chunks: list[AnyChunk]
    numbers: Ints
    slots: Ints
    stamps: Ints

    def by_chunk(self) -> Iterator[tuple[AnyChunk, Ints]]:
        """Each chunk that is in use, and which cells lie in it, in order of slot."""
        order = ((self.numbers << 32) | self.slots).argsort()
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
        numbers = np.full(len(ids), -1)
        slots, stamps = np.zeros((2, len(ids)), np.int64)
        chunks: dict[bytes, tuple[int, AnyChunk]] = {}
        for runs, _, which in self._leaves_of(ids):
            renumbered = np.array(
                [chunks.setdefault(chunk.name, (len(chunks), chunk))[0] for chunk in runs.chunks]
            )
            wanted = ids[which]
            run = runs.ids.searchsorted(wanted, "right") - 1
            written = (run >= 0) & (wanted - runs.ids[run] < runs.counts[run])
            numbers[which] = np.where(written, renumbered[runs.places[:, CHUNK]][run], -1)
            slots[which] = np.where(written, wanted + runs.places[:, SHIFT][run], 0)
            stamps[which] = np.where(written, runs.places[:, STAMP][run], 0)
        return Places([chunk for _, chunk in chunks.values()], numbers, slots, stamps)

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
