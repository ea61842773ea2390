"""Gathers what a merge cannot settle by itself, and words the error."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np

from tsf.chunk_encoder import damage
from tsf.chunk_encoder.id_set import IdSet, Mask
from tsf.chunk_encoder.records import Ints
from tsf.errors import Conflict, ConflictError
from tsf.htypes.class_label import ClassLabel
from tsf.htypes.link import Link
from tsf.table.listing import LargeValue, sizes_in_memory, values_to_list
from tsf.table.selection import Selection
from tsf.table.snapshot import Column, Snapshot
from tsf.wording import counted

MOST_LISTED, _MOST_LISTED_BYTES = 10_000, 32 << 20
_SHOWN = 3


class Sides(NamedTuple):
    base: Snapshot
    ours: Snapshot
    theirs: Snapshot


@dataclass
class Conflicts:
    sides: Sides
    others: list[Conflict] = field(default_factory=list)
    cells: list[tuple[Literal["cell", "delete"], Column, IdSet]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.others) + sum(len(ids) for *_, ids in self.cells)

    def listed(self) -> list[Conflict]:
        """With their values, as far as the limits allow."""
        listed, room = list(self.others), _MOST_LISTED_BYTES
        for kind, column, ids in self.cells:
            some = ids.ids()[: max(0, MOST_LISTED - len(listed))]
            if not len(some):
                continue
            versions = [side.counterpart(column) for side in self.sides]
            sides = list(zip(self.sides, versions, strict=True))
            costs = np.max([_costs(side, version, some) for side, version in sides], axis=0)
            fitting = int((costs.cumsum() - costs).searchsorted(room))
            room -= int(costs[:fitting].sum())
            base, ours, theirs = (
                list(_cells(side, version, some[:fitting], readable(version, versions)))
                for side, version in sides
            )
            found = [
                Conflict(kind, column.name, t[0] if o[0] is None else o[0], b[1], o[1], t[1])
                for b, o, t in zip(base, ours, theirs, strict=True)
            ]
            listed += sorted(found, key=lambda conflict: conflict.row or 0)
        return listed


def conflict_error(conflicts: Sequence[Conflict], count: int, advice: str) -> ConflictError:
    shown = "; ".join(map(worded, conflicts[:_SHOWN]))
    more = f"; and {count - _SHOWN:,} more" if count > _SHOWN else ""
    heading = counted(count, "conflict")
    error = ConflictError(f"{heading}, so nothing was changed: {shown}{more}. {advice}")
    error.conflicts = conflicts
    return error


def worded(conflict: Conflict) -> str:
    where = [
        f"{label} {part!r}"
        for label, part in [("tensor", conflict.tensor), ("row", conflict.row)]
        if part is not None
    ]
    if conflict.key is not None:
        where.append(f"info {conflict.key!r}" if conflict.kind == "info" else conflict.key)
    if conflict.kind == "delete":
        return f"{', '.join(where)} was changed on one side and deleted on the other"
    ours, theirs = (brief(value) for value in (conflict.ours, conflict.theirs))
    return f"{', '.join(where)} is {ours} in ours and {theirs} in theirs"


def brief(value: Any) -> str:
    if isinstance(value, Link | LargeValue):
        return repr(value)
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"<{value.dtype} array of shape {value.shape}>"
    return reprlib.repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)


def readable(column: Column | None, versions: Sequence[Column | None]) -> Callable[[Any], Any]:
    """Gives labels by name where the versions of their tensor do not number them alike."""
    labels = [v.htype for v in versions if v and isinstance(v.htype, ClassLabel)]
    confusing = any(one.disagrees_with(other) for one, other in combinations(labels, 2))
    if confusing and column and isinstance(column.htype, ClassLabel):
        return column.htype.named
    return lambda value: value


def _rows(snapshot: Snapshot, ids: Ints) -> tuple[Selection, Mask]:
    """Those of the ascending ids that are there, and which they are."""
    rows = snapshot.rows.placed(IdSet.of(ids))
    return Selection(snapshot, rows.slots()), rows.id_set().holds(ids)


def _costs(snapshot: Snapshot, column: Column | None, ids: Ints) -> Ints:
    """The memory that listing each value takes."""
    rows, present = _rows(snapshot, ids)
    costs = np.zeros(len(ids), np.int64)
    if column:
        sizes = sizes_in_memory(rows, column)
        costs[present] = np.where(sizes > damage.HUGE_BYTES, 0, sizes)
    return costs


def _cells(
    snapshot: Snapshot, column: Column | None, ids: Ints, show: Callable[[Any], Any]
) -> Iterator[tuple[int | None, Any]]:
    """For each of the ascending ids, its position and its value; None for what is not there."""
    rows, present = _rows(snapshot, ids)
    values = values_to_list(rows, column, show) if column else iter(())
    found = map(int, rows.positions)
    for is_there in present:
        yield (next(found), next(values, None)) if is_there else (None, None)
