"""The three-way merge of two snapshots, by row.

Stamps say which cells a side may have changed. Values are read only where both sides did.
"""

from dataclasses import dataclass, replace

from tsf.chunk_encoder.cell_map import CellMap
from tsf.chunk_encoder.id_set import IdSet
from tsf.chunk_encoder.runs import Runs
from tsf.table.snapshot import Column, Snapshot
from tsf.table.stored_cells import StoredCells
from tsf.version_control.conflicts import Conflicts, Sides, conflict_error
from tsf.version_control.schema_merge import SchemaMerge, Settle, Versions, matched

_FOR_A_MERGE = "Settle them with on_conflict='ours' or 'theirs', or edit one side."
_FOR_A_SCHEMA = "Make the two schemas agree first: on_conflict does not settle these."
_FOR_A_COMMIT = (
    "The branch has moved, and the handle still has its changes. To settle them, commit them to "
    "a new branch, after checkout(name, create=True), and merge that. Or reset() and refresh()."
)


def merged(base: Snapshot, ours: Snapshot, theirs: Snapshot, settle: Settle) -> Snapshot:
    merge = _Merge(Sides(base, ours, theirs), settle)
    if count := len(merge.conflicts):
        conflicts = merge.conflicts.listed()
        in_schema = any(conflict.kind == "schema" for conflict in conflicts)
        raise conflict_error(conflicts, count, _FOR_A_SCHEMA if in_schema else _FOR_A_MERGE)
    return merge.result()


def rebased(state: Snapshot, base: Snapshot, newest: Snapshot) -> Snapshot:
    """The changes from `base` to `state`, made to `newest`. In a conflict, `state` is ours."""
    merge = _Merge(Sides(base, newest, state), "raise")
    if len(merge.conflicts):
        conflicts = _Merge(Sides(base, state, newest), "raise").conflicts or merge.conflicts
        raise conflict_error(conflicts.listed(), len(conflicts), _FOR_A_COMMIT)
    return merge.result()


@dataclass
class _Cells:
    """What becomes of one tensor's cells."""

    column: Column
    base: StoredCells
    ours: StoredCells
    theirs: StoredCells
    taken: IdSet
    """Only they changed these."""
    clashing: IdSet
    changed_but_we_deleted: IdSet
    changed_but_they_deleted: IdSet


class _Merge:
    def __init__(self, sides: Sides, settle: Settle) -> None:
        self._sides, self._settle = sides, settle
        self.conflicts = Conflicts(sides)
        base, ours, theirs = sides
        self._we_deleted, self._we_added = (r.id_set() for r in base.rows.changes_to(ours.rows))
        self._they_deleted, self._they_added = (
            rows.id_set() for rows in base.rows.changes_to(theirs.rows)
        )

        schema, kept = SchemaMerge(self.conflicts, settle), []
        for versions in matched(sides):
            if versions.is_dropped:
                schema.check_drop(versions, has_new_values=self._updates_old_rows(versions))
            else:
                kept.append((schema.column(versions), versions))
        schema.check_names([column for column, _ in kept])
        self._info = schema.info(None, base.info, ours.info, theirs.info)
        agreed = all(conflict.kind != "schema" for conflict in self.conflicts.others)
        self._tensors = [self._compared(*tensor) for tensor in kept] if agreed else []
        for cells in self._tensors if settle == "raise" else []:
            deleted = cells.changed_but_we_deleted | cells.changed_but_they_deleted
            self.conflicts.cells.append(("cell", cells.column, cells.clashing))
            self.conflicts.cells.append(("delete", cells.column, deleted))

    def result(self) -> Snapshot:
        _, ours, theirs = self._sides
        revived, spared = IdSet(), IdSet()
        for cells in self._tensors:
            if self._settle != "ours":
                revived |= cells.changed_but_we_deleted
            if self._settle != "theirs":
                spared |= cells.changed_but_they_deleted
        gone = (self._we_deleted - revived) | (self._they_deleted - spared)
        new = theirs.rows.placed((self._they_added - self._we_added) | revived)
        new = new[new.first_slots().argsort()]
        rows = ours.rows.without(ours.rows.find(gone - self._we_deleted))
        columns = [replace(c.column, cells=self._cells(c, revived, gone)) for c in self._tensors]
        return replace(
            ours,
            rows=rows.extended(Runs.of_rows(new.ids, new.counts)),
            columns={column.name: column for column in columns},
            info=self._info,
        )

    def _updates_old_rows(self, versions: Versions) -> bool:
        """Rows that were appended to a tensor do not stand in the way of dropping it."""
        base, ours, theirs = versions
        kept = ours or theirs
        assert base is not None and kept is not None
        others = self._we_added | self._we_deleted | self._they_added | self._they_deleted
        rewritten = base.cells.changed_in(kept.cells) - others
        return bool(StoredCells.numbered_as(base, kept.htype).unequal(StoredCells(kept), rewritten))

    def _compared(self, column: Column, versions: Versions) -> _Cells:
        absent = replace(column, cells=CellMap(column.cells.reader))
        base, ours, theirs = (StoredCells.numbered_as(v or absent, column.htype) for v in versions)
        by_them = base.map.changed_in(theirs.map) - self._they_deleted
        by_us = base.map.changed_in(ours.map, by_them | self._they_deleted) - self._we_deleted
        disputed = ours.unequal(theirs, ours.map.changed_in(theirs.map, by_them & by_us))
        # To write the value that was there, or one that an earlier merge found equal, is no change.
        really_by_them = base.unequal(theirs, disputed)
        clashing = base.unequal(ours, really_by_them)
        taken = (by_them - by_us - self._we_deleted) | (really_by_them - clashing)
        if versions.base is None:  # To fill a new tensor is not to update its rows.
            return _Cells(column, base, ours, theirs, taken, clashing, IdSet(), IdSet())
        we_deleted = base.unequal(theirs, by_them & self._we_deleted)
        they_deleted = base.unequal(ours, by_us & self._they_deleted)
        return _Cells(column, base, ours, theirs, taken, clashing, we_deleted, they_deleted)

    def _cells(self, cells: _Cells, revived: IdSet, gone: IdSet) -> CellMap:
        base, ours, theirs = cells.base, cells.ours, cells.theirs
        if ours.map.shares_root_with(base.map) and theirs.numbers is None:
            result = ours.laid_over(theirs.map, self._they_deleted - gone)
            result = result.without(gone & self._we_deleted)
        else:
            taken = (
                cells.taken | revived | (cells.clashing if self._settle == "theirs" else IdSet())
            )
            result = theirs.laid_over(ours.map, taken).without(gone - self._we_deleted)
        if self._settle == "base":
            deleted = cells.changed_but_we_deleted | cells.changed_but_they_deleted
            result = base.laid_over(result, cells.clashing | deleted)
        return result
