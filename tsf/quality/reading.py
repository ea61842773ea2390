"""Reads every cell of a tensor that can be read, and names those that cannot."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsf.chunk_encoder import damage
from tsf.chunk_encoder.cell_map import Places
from tsf.chunk_encoder.cells import Cells
from tsf.chunk_encoder.id_set import Mask
from tsf.chunk_encoder.links import Links
from tsf.chunk_encoder.ranges import MissingError
from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.shapes import Shape
from tsf.chunk_encoder.tiled import TiledIndex
from tsf.errors import CorruptionError, DecodeError, Error, cause_of
from tsf.table.cell import Cell
from tsf.table.derived import Derived
from tsf.table.positions import expanded
from tsf.table.selection import Selection
from tsf.table.snapshot import Column

_PART_BYTES, _MOST_PART_ROWS, _MOST_PART_FILES = 4 << 20, 1 << 15, 256


class Batch(NamedTuple):
    rows: Ints
    cells: Cells


class Huge(NamedTuple):
    """A sample that is never held whole."""

    row: int
    cell: Cell
    shape: Shape
    nbytes: int
    is_tiled: bool


class Damaged(NamedTuple):
    rows: Ints
    cause: str


def parts_of(rows: Selection, column: Column) -> Iterator[range]:
    """Small enough to share among threads. A few bytes of a file may be much to decode."""
    are_files = column.htype.holds_arrays and not column.htype.plain
    most = _MOST_PART_FILES if are_files else _MOST_PART_ROWS
    start, step = 0, max(1, min(most, int(_PART_BYTES / (column.mean_bytes + 100))))
    for large in rows.parts(column):
        for first in range(0, len(large), step):
            yield range(start + first, start + min(first + step, len(large)))
        start += len(large)


def read(rows: Selection, column: Column, part: range) -> Iterator[Batch | Huge | Damaged]:
    """Each row of the part once.

    After damage it goes on with one row, and then twice as many each time, so that a part that is
    all damaged is not read again for each row.
    """
    left, step = np.arange(part.start, part.stop), len(part)
    while len(left):
        some, done = left[:step], 0
        try:
            for piece in _in_order(rows[some], column, some):
                done += 1 if isinstance(piece, Huge) else len(piece.rows)
                yield piece
            left, step = left[done:], 2 * step
        except (CorruptionError, DecodeError) as error:  # A query's tensor may decode as it reads.
            left = left[done:]
            if len(some) - done == 1:
                lost = _lost_with_first(rows[left], column, error)
                yield Damaged(left[lost], cause_of(error))
                left = left[~lost]
            step = 1


def _in_order(rows: Selection, column: Column, numbers: Ints) -> Iterator[Batch | Huge]:
    start, huge = 0, _huge_among(rows, column, numbers)
    for stop in [*huge, len(rows)]:
        for part, cells in rows[start:stop].batches(column):
            yield Batch(numbers[start : start + len(part)], cells)
            start += len(part)
        if stop in huge:
            yield huge[stop]
            start += 1


def _huge_among(rows: Selection, column: Column, numbers: Ints) -> dict[int, Huge]:
    """A file that can only be decoded whole is not among them."""
    htype = column.htype
    if isinstance(column, Derived) or not htype.holds_arrays:
        return {}
    chunks, starts, stops, shapes = rows.extents(column)
    sizes, are_tiled = stops - starts, np.zeros(len(rows), bool)
    for contents, which in chunks:
        are_tiled[which] = isinstance(contents, TiledIndex)
    are_huge = (sizes > damage.HUGE_BYTES) & (are_tiled | htype.plain | htype.seeks)
    return {
        i: Huge(int(numbers[i]), rows.cell(column, i), shapes[i], int(sizes[i]), are_tiled[i])
        for i in np.flatnonzero(are_huge).tolist()
    }


def _lost_with_first(rows: Selection, column: Column, error: Error) -> Mask:
    """The first row cannot be read. Which need the same page, chunk or block?"""
    lost: Mask = np.arange(len(rows)) == 0
    if isinstance(column, Derived):
        return lost
    if _places(rows[0], column) is None:
        lost[_on_first_page(rows, column)] = True
        return lost
    if (places := _places(rows, column)) is None:
        return lost
    neighbours = np.flatnonzero(places.numbers == places.numbers[0])
    try:
        rows[0].extents(column)
    except CorruptionError:
        lost[neighbours] = True
        return lost
    try:
        ((contents, _),), starts, stops, _ = rows[neighbours].extents(column)
    except CorruptionError:  # One of the others has a fault of its own.
        return lost
    if not isinstance(contents, Links):
        has_bytes = stops > starts
        firsts, lasts = contents.widen(starts[has_bytes], stops[has_bytes])
        share_blocks = (firsts <= firsts[0]) & (lasts >= lasts[0])
        lost[neighbours[has_bytes]] = share_blocks | isinstance(error, MissingError)
    return lost


def _on_first_page(rows: Selection, column: Column) -> Ints:
    """A page covers neighbouring rows, so a few probes find where a damaged one ends."""
    positions = expanded(rows.positions)
    later = np.flatnonzero(positions >= positions[0])
    later = later[positions[later].argsort(kind="stable")]

    def is_found(row: int) -> bool:
        return _places(rows[row], column) is not None

    reach = 1
    while reach < len(later) and not is_found(later[reach]):
        reach *= 2
    return later[: bisect_left(later[:reach], True, reach // 2, key=is_found)]


def _places(rows: Selection, column: Column) -> Places | None:
    try:
        return rows.places(column)
    except CorruptionError:
        return None


def slabs(huge: Huge, lead: tuple[int, ...] = ()) -> Iterator[NDArray[Any]]:
    """The sample's elements in C order, in pieces that have all its axes."""
    htype, shape = huge.cell.column.htype, huge.shape[len(lead) :]
    step = damage.HUGE_BYTES // max(1, math.prod(shape[1:]) * htype.dtype.itemsize)
    if not step and (htype.plain or huge.is_tiled):
        for index in range(shape[0]):
            yield from slabs(huge, (*lead, index))
        return
    for start in range(0, shape[0], step or 1):
        crop = (*(slice(i, i + 1) for i in lead), slice(start, start + (step or 1)))
        yield huge.cell.value(crop)


class Elements(NamedTuple):
    """The elements of some plain samples, end to end, and each sample's row and size."""

    values: NDArray[Any]
    rows: Ints
    sizes: Ints

    @classmethod
    def of(cls, batch: Batch, dtype: np.dtype[Any]) -> "Elements":
        buffer, starts, stops, _ = cells = batch.cells
        sizes = stops - starts
        filled = sizes > 0
        in_order = sizes.sum() == len(buffer) and (np.diff(starts[filled]) > 0).all()
        values = (buffer if in_order else cells.end_to_end()).view(dtype)
        return cls(values, batch.rows[filled], sizes[filled] // dtype.itemsize)

    def each(self, ufunc: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """`values` has an item for each element. They are reduced to one for each sample."""
        if len(values) == len(self.rows):
            return values
        return ufunc.reduceat(values, self.sizes.cumsum() - self.sizes)


def elements_of(rows: Selection, column: Column) -> Iterator[Elements]:
    """For a second look at a small tensor, whose damage is known already."""
    for part in parts_of(rows, column):
        for piece in read(rows, column, part):
            if isinstance(piece, Batch):
                yield Elements.of(piece, column.htype.dtype)
