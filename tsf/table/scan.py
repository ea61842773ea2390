"""Reads a tensor for a long stretch of rows, with no work for each row where they lie in order."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tsf.chunk_encoder.chunk import STRETCH_BYTES, ChunkIndex
from tsf.chunk_encoder.id_set import IdSet
from tsf.chunk_encoder.open_chunk import AnyChunk
from tsf.chunk_encoder.ranges import read_range
from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.runs import CHUNK, Runs
from tsf.chunk_encoder.shapes import Shape, distinct_shapes
from tsf.errors import CorruptionError, located
from tsf.htypes.htype import Samples
from tsf.table.derived import Derived, samples_of
from tsf.table.selection import Selection
from tsf.table.snapshot import Column

_LEAST_RUN = 64  # Shorter runs are quicker to read by the row.

Numbered = tuple[Sequence[Shape | None], Ints]
"""Some shapes, and each row's place among them."""


class _Run(NamedTuple):
    """Rows that follow each other in a chunk, too."""

    chunk: AnyChunk
    slots: slice


def scan_samples(rows: Selection, column: Column) -> Iterator[Samples]:
    """The rows' stored bytes, in order and in one or more pieces."""
    try:
        with located(dataset=rows.snapshot.url, tensor=column.name):
            runs = _runs(rows, column)
            if indexes := _indexes(rows, runs):
                reads = [partial(_read, i, run.slots) for i, run in zip(indexes, runs, strict=True)]
                return iter(rows.snapshot.reader.store.map(lambda read: read(), reads))
    except CorruptionError:
        pass  # Reading by the row follows an erasure, or names the damaged row.
    return (samples_of(cells) for _, cells in rows.batches(column))


def scan_shapes(rows: Selection, column: Column) -> Iterator[Numbered]:
    """The rows' shapes, in order and in one or more pieces. No sample is read."""
    with located(dataset=rows.snapshot.url, tensor=column.name):
        runs = _runs(rows, column)
        bounds = [rows.snapshot.reader.current(run.chunk).bounds for run in runs]
        if runs and not any(each.varied for each in bounds):
            counts = (run.slots.stop - run.slots.start for run in runs)
            return (([b.least], _all(0, count)) for b, count in zip(bounds, counts, strict=True))
        if indexes := _indexes(rows, runs):
            return (_shapes(i, run.slots) for i, run in zip(indexes, runs, strict=True))
    return iter([distinct_shapes(rows.shapes(column))])


def _runs(rows: Selection, column: Column) -> list[_Run]:
    """Empty unless every cell was written, and they lie in a few runs."""
    positions = rows.positions
    if isinstance(column, Derived) or not isinstance(positions, range) or positions.step != 1:
        return []
    most = 1 + len(rows) // _LEAST_RUN
    if not positions or len(ids := _id_runs(rows)) > most:
        return []
    cells = column.cells.runs_of(IdSet.of_ranges(ids.ids, ids.ids + ids.counts))
    if len(cells) > most or cells.counts.sum() < len(rows):
        return []
    runs = []
    for first, count in zip(ids.ids.tolist(), ids.counts.tolist(), strict=True):
        own = cells.within(IdSet(np.array([first]), np.array([first + count]))).tidied()
        places = own.places[:, CHUNK].tolist(), own.first_slots().tolist(), own.counts.tolist()
        runs += [_Run(own.chunks[n], slice(at, at + k)) for n, at, k in zip(*places, strict=True)]
    return runs


def _id_runs(rows: Selection) -> Runs:
    listed, start = rows.snapshot.rows, int(rows.positions[0])
    first = listed.id_at(start)
    if listed.id_at(start + len(rows) - 1) - first == len(rows) - 1:
        found = listed.placed(IdSet(np.array([first]), np.array([first + len(rows)])))
        if found.counts.tolist() == [len(rows)]:
            return found
    ids = rows.row_ids()
    edges = np.r_[0, np.flatnonzero(np.diff(ids) != 1) + 1, len(ids)]
    return Runs.of_rows(ids[edges[:-1]], np.diff(edges))


def _indexes(rows: Selection, runs: list[_Run]) -> list[ChunkIndex]:
    """Empty unless all are plain, stored chunks."""
    contents = rows.snapshot.reader.all_contents([run.chunk for run in runs], read_range)
    plain = [index for index in contents if type(index) is ChunkIndex and index.gone is None]
    return plain if len(plain) == len(runs) else []


def _all(value: int, count: int) -> Ints:
    return np.broadcast_to(np.int64(value), count)


def _shapes(index: ChunkIndex, slots: slice) -> Numbered:
    numbers: Any = index.shape_numbers
    if isinstance(numbers, int):
        return [index.shapes[numbers]], _all(0, slots.stop - slots.start)
    return index.shapes.tolist(), numbers[slots]


def _read(index: ChunkIndex, slots: slice) -> Samples:
    offsets = index.sample_offsets
    if isinstance(offsets, int):
        start, stop = slots.start * offsets, slots.stop * offsets
        sizes = _all(offsets, slots.stop - slots.start)
    else:
        start, stop = int(offsets[slots.start]), int(offsets[slots.stop])
        sizes = np.diff(offsets[slots.start : slots.stop + 1])
    if start == stop:
        return Samples(b"", sizes, *_shapes(index, slots), None)
    first, last = map(int, index.widen(start, stop))
    # A whole stretch is verified in one call, where its blocks would take one each.
    marks = np.arange((first // STRETCH_BYTES + 1) * STRETCH_BYTES, last, STRETCH_BYTES)
    cuts = np.unique([first, *index.block_offsets[index.block_offsets.searchsorted(marks)], last])
    buffer = np.empty(last - first, np.uint8).data

    def fill(number: int) -> None:
        left, right = cuts[number : number + 2].tolist()
        index.read_into(left, buffer[left - first : right - first], read_range)

    index.store.map(fill, range(len(cuts) - 1))
    return Samples(buffer[start - first : stop - first], sizes, *_shapes(index, slots), None)
