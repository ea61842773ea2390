"""Gives some rows other tensors than their dataset has: what a `SELECT` lists."""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tsf import htypes
from tsf.chunk_encoder.records import checksum
from tsf.chunk_encoder.shapes import Bounds
from tsf.errors import CorruptionError, DecodeError, located
from tsf.htypes.casting import as_array, storable_dtype
from tsf.htypes.generic import Generic
from tsf.htypes.htype import Htype
from tsf.htypes.image import Image
from tsf.table.derived import (
    Calculated,
    Evaluate,
    Listed,
    NoMap,
    TellShapes,
    encoded,
    held,
    renumbered,
    split_gaps,
)
from tsf.table.origin import digest
from tsf.table.selection import Selection
from tsf.table.snapshot import Column, check_name

_FIRST_ROWS, _FIRST_BYTES = 64, 4 << 20
_ROWS_AT_A_TIME = 1 << 16


class Kept(NamedTuple):
    name: str


class Given(NamedTuple):
    values: Sequence[Any] | Any
    """One value or None for each row. Without an `htype`, they decide it."""
    htype: Htype | None = None


class Computed(NamedTuple):
    """`evaluate` pickles, and gives a value or None for each row of any part of the rows.

    `shapes` gives those values' shapes from the inputs' alone. Without it, whatever must know
    whether all shapes agree, as a loader does, evaluates rows until two differ. Without an
    `htype` whose dtype is known, the first values decide it.
    """

    inputs: tuple[str, ...]
    evaluate: Evaluate
    shapes: TellShapes | None = None
    htype: Htype | None = None


def project(rows: Selection, outputs: Mapping[str, Kept | Given | Computed]) -> Selection:
    """The same rows, whose tensors are exactly `outputs`."""
    snapshot, columns, contents = rows.snapshot, {}, []
    for name, output in outputs.items():
        check_name(name, "tensor")
        with located(dataset=snapshot.url, tensor=name):
            if isinstance(output, Kept):
                column, content = replace(snapshot.column(output.name), name=name), output.name
                column = renumbered(column, rows.numbers)
            elif isinstance(output, Given):
                column, content = _listed(rows, name, output)
            else:
                column, content = _calculated(rows, name, output), digest(output.inputs)
        columns[name] = column
        contents.append([name, type(output).__name__, content])
    return rows.with_tensors(columns, digest(rows.tensors_id, contents))


def _listed(rows: Selection, name: str, given: Given) -> tuple[Column, str]:
    """And a checksum of the values."""
    assert len(given.values) == len(rows), "A given tensor has one value for each row."
    htype = _htype_of(split_gaps(given.values)[0], given.htype)
    starts = range(0, len(rows), _ROWS_AT_A_TIME)
    parts = [encoded(htype, given.values[start : start + _ROWS_AT_A_TIME]) for start in starts]
    content = digest([(checksum(part.data), checksum(part.sizes.data)) for part in parts])
    return Listed.like(_blank(rows, name, htype), held(parts)), content


def _calculated(rows: Selection, name: str, computed: Computed) -> Column:
    inputs = tuple(map(rows.snapshot.column, computed.inputs))
    working_bytes = sum(map(_decoded_bytes, inputs))
    values = _first_values(rows.reading(inputs), computed, working_bytes)
    htype = _htype_of(values, computed.htype)
    for source in (column.htype for column in inputs):
        # Pictures keep their own bit depth, so later ones may be deeper than the first.
        if isinstance(source, Image) and htype.dtype == np.uint8:
            htype = htype.admitting(source.dtype)
    samples, blank = encoded(htype, values), _blank(rows, name, htype)
    cell_bytes = len(samples.data) / max(1, len(values))
    return Calculated(
        blank.id,
        name,
        htype,
        {},
        blank.cells,
        cell_bytes=cell_bytes,
        bounds=Bounds.of(samples.shapes),
        inputs=inputs,
        evaluate=computed.evaluate,
        tell_shapes=computed.shapes,
        working_bytes=working_bytes + cell_bytes,
    ).renumbered(rows.numbers)


def _blank(rows: Selection, name: str, htype: Htype) -> Column:
    return Column(secrets.randbits(63), name, htype, {}, NoMap(rows.snapshot.reader))


def _decoded_bytes(column: Column) -> float:
    if isinstance(column, Calculated):
        return column.working_bytes
    root, htype = column.cells.root, column.htype
    if htype.plain or not root or not htype.holds_arrays:
        return column.mean_bytes
    largest = math.prod(root.bounds.greatest or ()) * htype.dtype.itemsize
    return min(largest, 20 * column.mean_bytes)


def _first_values(rows: Selection, computed: Computed, row_bytes: float) -> Any:
    """A few that are not None, if there are any. A damaged row fails only when it is read."""
    start, step = 0, max(1, min(_FIRST_ROWS, int(_FIRST_BYTES / (row_bytes + 1))))
    most = max(1, int(8 * _FIRST_BYTES / (row_bytes + 500)))
    failures = 0
    while start < len(rows):
        try:
            values = computed.evaluate(rows[start : start + step])
        except (CorruptionError, DecodeError):
            if (failures := failures + 1) > min(_FIRST_ROWS, len(rows)):
                raise
            start, step = start + (step == 1), 1
            continue
        if len(present := split_gaps(values)[0]):
            return present
        start, step = start + step, min(2 * step, most)
    return []


def _htype_of(values: Any, declared: Htype | None) -> Htype:
    """With the one dtype that holds all these values, none of which is None."""
    are_numbers = isinstance(values, np.ndarray) or all(
        issubclass(kind, Real | np.bool_) for kind in set(map(type, values))
    )
    htype = declared or (Generic.declare() if are_numbers else htypes.infer(values[0]))
    if htype.known_dtype is not None or not htype.plain:
        return htype
    # `[]` says nothing about the dtype.
    arrays = [values] if are_numbers else (v for v in values if not isinstance(v, list) or v)
    dtypes = {storable_dtype(as_array(array).dtype) for array in arrays}
    return htype.admitting(np.result_type(*dtypes or [htype.dtype]))
