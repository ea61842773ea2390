"""Rows whose inputs were written again with the values that they had, as an upsert does.

Their receipts are out of date, but they are not stale.
"""

from collections.abc import Sequence

from tsf.chunk_encoder.id_set import IdSet
from tsf.chunk_encoder.runs import STAMP
from tsf.compute import receipts
from tsf.errors import CorruptionError
from tsf.table.snapshot import Column, Snapshot
from tsf.table.stored_cells import StoredCells
from tsf.version_control.repository import Repository

_MOST_COMPARED_BYTES = 256 << 20
_CELL_OVERHEAD_BYTES = 16


def unchanged(
    repository: Repository,
    column: Column,
    inputs: Sequence[Column],
    version: receipts.Version,
    due: IdSet,
) -> IdSet:
    """Those of the rows that were up to date at the last run, and have the inputs of then.

    Not those whose computed cell has been written since, as by an upsert of whole rows. And none,
    if there is too much to compare or that run's commit is no longer kept.
    """
    run = column.lineage or {}
    if not (due and "stamp" in run and run["commit"] and column.receipts):
        return IdSet()
    if not (computed := column.receipts.runs_of(due).id_set()):
        return IdSet()
    try:
        then = repository.snapshot_of(repository.history.read(run["commit"]))
        earlier = [old for old in map(then.counterpart, inputs) if old]
        if len(earlier) < len(inputs):
            return IdSet()
        current = computed - receipts.due(then, column.receipts, earlier, version).id_set()
        current -= _edited(then, column, run["stamp"], current)
        return _with_equal_cells(then, earlier, inputs, current)
    except CorruptionError:
        return IdSet()


def _edited(then: Snapshot, column: Column, own_stamp: int, ids: IdSet) -> IdSet:
    old = then.counterpart(column)
    written = column.cells.runs_of(old.cells.changed_in(column.cells, ids) if old else ids)
    return written[(written.places[:, STAMP] != own_stamp).nonzero()[0]].id_set()


def _with_equal_cells(
    then: Snapshot, earlier: Sequence[Column], inputs: Sequence[Column], ids: IdSet
) -> IdSet:
    ids = then.rows.placed(ids).id_set()
    written = [
        (old, new, old.cells.changed_in(new.cells, ids))
        for old, new in zip(earlier, inputs, strict=True)
    ]
    nbytes = sum(len(rows) * (new.mean_bytes + _CELL_OVERHEAD_BYTES) for _, new, rows in written)
    if nbytes > _MOST_COMPARED_BYTES:
        return IdSet()
    for old, new, rows in written:
        ids -= StoredCells(old).unequal(StoredCells(new), rows & ids)
    return ids
