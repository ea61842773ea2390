"""Takes rows out of all history: the one way in which what a commit reads as can change."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tsf import progress
from tsf.chunk_encoder.blanking import Slots, blanked
from tsf.chunk_encoder.chunk import Chunk
from tsf.chunk_encoder.id_set import IdSet, Mask
from tsf.chunk_encoder.reader import Erasures, Reader
from tsf.chunk_encoder.runs import CHUNK, Runs
from tsf.errors import ConflictError, CorruptionError
from tsf.storage import keys
from tsf.version_control import commit as commits
from tsf.version_control.refs import Refs
from tsf.version_control.repository import Repository
from tsf.version_control.upkeep import gc
from tsf.version_control.upkeep.index_erasure import purged
from tsf.version_control.upkeep.inventory import Inventory, kept_commits
from tsf.wording import counted

_CHUNKS_AT_A_TIME = 8


@dataclass(frozen=True)
class EraseReport:
    rows: int
    chunks: int
    """How many were rewritten."""


CARRIED = "carried_erasure"
"""In the metadata of a commit that only deletes rows that were erased in another copy."""


def erase(repository: Repository, rows: IdSet) -> EraseReport:
    if not rows:
        return EraseReport(0, 0)
    eraser = Eraser(repository, rows, thorough=True)
    eraser.finish(repository.update_refs(eraser.applied_to))
    return EraseReport(len(rows), len(eraser.replaced))


class Eraser:
    """Works out one entry that erases rows. If it loses a race, most of its work still holds.

    A chunk does not say whose its slots are, so a value that a row once had may lie in any slot
    or object that no version uses. To be `thorough` is to leave none of those.
    """

    def __init__(
        self, repository: Repository, rows: IdSet, *, thorough: bool, source: Reader | None = None
    ) -> None:
        """`source` is another copy of the dataset, which may have values that are gone here."""
        self.replaced: list[str] = []
        self._sweeps = False
        self._repository, self._rows = repository, rows
        self._thorough, self._source = thorough, source
        self._inventory = Inventory(repository.reader)
        self._kept: dict[bytes, IdSet] = {}  # By chunk, the slots that other rows use.
        self._erased: dict[bytes, IdSet] = {}
        self._made: dict[tuple[bytes, int], Chunk] = {}
        self._basis: tuple[int, int] | None = None

    def applied_to(self, refs: Refs) -> Refs:
        erasures = refs.erasures
        rows = erasures.rows | self._rows
        if self._basis != (basis := (len(rows), len(refs.expired))):
            self._inventory, self._kept, self._erased = Inventory(self._repository.reader), {}, {}
            self._basis, self._made = basis, {}
        self._sweeps = self._source is None or len(rows) > len(erasures.rows)
        if self._sweeps:
            refs = refs.sweeping(max(keys.now(), refs.time + 1))
        entries = self._repository.log.since_cutoff(refs)
        snapshots = filter(None, kept_commits(self._repository, entries).values())
        for leaf in self._inventory.new_leaves(snapshots):
            self._note_slots(leaf, rows)

        new = self._purged_segments(Erasures(rows, erasures.chunks))
        indexed = {c.name for s in self._inventory.segments.values() for c in s.all_chunks}
        suspects = [
            chunk
            for name, chunk in self._inventory.chunks.items()
            if name not in indexed
            and (
                name in erasures.chunks
                or name in self._erased
                or (self._thorough and len(self._kept.get(name, ())) < chunk.slots)
            )
        ]
        for part in progress.in_parts("Erasing", suspects, _CHUNKS_AT_A_TIME):
            made = self._repository.store.map(lambda c: self._stand_in(c, erasures), part)
            new |= {old.name: chunk for old, chunk in zip(part, made, strict=True) if chunk}
        stored = {**self._inventory.chunks, **erasures.chunks}
        self.replaced = [keys.chunk(stored[name].name) for name in new]
        if self.replaced or len(rows) > len(erasures.rows):
            refs = refs.with_erasures(Erasures(rows, {**erasures.chunks, **new}))
        return self._with_rows_deleted(refs, rows)

    def finish(self, published: Refs) -> None:
        self._repository.store.delete(self.replaced)
        if self._sweeps and gc.sweep(self._repository, published).postponed:
            raise ConflictError(
                "The rows are gone from every version, but a copy to this dataset has begun, and "
                "unused objects may still hold their bytes. Run gc() once it is done."
            )

    def _purged_segments(self, erasures: Erasures) -> dict[bytes, Chunk]:
        """Only a copy can bring in entries of rows that were erased before."""
        rows = erasures.rows if self._source else self._rows
        segments = [s for s in self._inventory.segments.values() if s.ids & rows]
        new: dict[bytes, Chunk] = {}
        for part in progress.in_parts("Erasing from indexes", segments, _CHUNKS_AT_A_TIME):
            purge = partial(purged, self._repository.reader, erasures=erasures)
            for made in self._repository.store.map(purge, part):
                new |= made
        return new

    def _note_slots(self, leaf: Runs, rows: IdSet) -> None:
        erased = leaf.within(rows)
        kept = leaf.without(leaf.ids, rows.starts, rows.stops)
        for runs, slots_by_chunk in (erased, self._erased), (kept, self._kept):
            firsts = runs.first_slots()
            for number in np.unique(runs.places[:, CHUNK]).tolist():
                own, name = runs.places[:, CHUNK] == number, runs.chunks[number].name
                slots = IdSet.of_ranges(firsts[own], (firsts + runs.counts)[own])
                slots_by_chunk[name] = slots_by_chunk.get(name, IdSet()) | slots

    def _stand_in(self, chunk: Chunk, erasures: Erasures) -> Chunk | None:
        """None if what is stored will do."""
        store, current = self._repository.store, erasures.current(chunk)
        used = self._kept.get(chunk.name, IdSet())
        made = self._made.get((current.name, len(used)))
        if made and keys.time_of(made.name.hex()) >= store.cutoff:
            return made
        every_slot = np.arange(chunk.slots)
        kept: Mask = used.holds(every_slot)
        erased: Mask = self._erased.get(chunk.name, IdSet()).holds(every_slot)
        sources = [Slots(self._repository.reader.index(current), chunk.slots)]
        if not self._thorough:
            kept |= ~erased & ~sources[0].gone
        if (kept & sources[0].gone).any() and self._source:
            elsewhere = self._source.erasures.current(chunk)
            try:
                sources.append(Slots(self._source.index(elsewhere), chunk.slots))
            except CorruptionError:
                raise CorruptionError(
                    f"Neither copy still has some values of {keys.chunk(chunk.name)}."
                ) from None
        if len(sources) == 1 and not (sources[0].filled & ~kept).any():
            return None
        made = self._made[current.name, len(used)] = blanked(store, sources, kept, erased)
        return made

    def _with_rows_deleted(self, refs: Refs, rows: IdSet) -> Refs:
        repository = self._repository
        for branch in refs.branches:
            head = repository.head_of(branch, refs)
            state = repository.snapshot_of(head)
            if head and len(positions := state.rows.find(rows)):
                count = counted(len(positions), "row")
                description = commits.describe(
                    f"Erase {count}", {CARRIED: True} if self._source else {}
                )
                new, _ = repository.write_commit(description, [head], state.without_rows(positions))
                refs = refs.with_branch(branch, new.id)
        return refs
