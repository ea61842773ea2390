"""Gathers what a merge cannot settle by itself, and words the error."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np

from tsf.chunk_encoder.id_set import IdSet
from tsf.chunk_encoder.records import Ints
from tsf.errors import Conflict, ConflictError, DecodeError
from tsf.htypes.class_label import ClassLabel
from tsf.table.selection import Selection
from tsf.table.snapshot import Column, Snapshot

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
        listed, room = list(self.others), float(_MOST_LISTED_BYTES)
        for kind, column, ids in self.cells:
            fitting = min(MOST_LISTED - len(listed), int(room / (1 + column.mean_bytes)) + 1)
            some = ids.ids()[: max(0, fitting)]
            room -= len(some) * column.mean_bytes
            versions = [side.counterpart(column) for side in self.sides]
            base, ours, theirs = (
                list(_cells(side, version, some, readable(version, versions)))
                for side, version in zip(self.sides, versions, strict=True)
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
    heading = "1 conflict" if count == 1 else f"{count:,} conflicts"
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


def _cells(
    snapshot: Snapshot, column: Column | None, ids: Ints, show: Callable[[Any], Any]
) -> Iterator[tuple[int | None, Any]]:
    """For each of the ascending ids, its position and its value; None for what is not there."""
    rows = snapshot.rows.placed(IdSet.of(ids))
    positions = rows.slots()

    def decode(data: memoryview, shape: tuple[int, ...]) -> Any:
        try:
            return column and show(column.htype.decode(data, shape))
        except DecodeError:  # A bad file must not hide the conflict.
            return bytes(data)

    values = Selection(snapshot, positions).values(column, decode) if column else iter(())
    found = iter(positions.tolist())
    for present in rows.id_set().holds(ids):
        yield (next(found), next(values, None)) if present else (None, None)
