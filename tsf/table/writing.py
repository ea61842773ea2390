"""Checks users' rows and values, encodes them, and writes them to a draft."""

import difflib
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from tsf import htypes
from tsf.chunk_encoder.open_chunk import CHUNK_BYTES
from tsf.chunk_encoder.records import Ints
from tsf.errors import Error, SchemaError
from tsf.htypes.file import File
from tsf.htypes.htype import Sample
from tsf.table.draft import Draft
from tsf.table.positions import Positions, as_array, is_one_row, position_of, positions_of
from tsf.table.snapshot import Column, Snapshot

Row = Mapping[str, Any]

_LIST_PART_ROWS = 1 << 16


def append(draft: Draft, row: Row) -> None:
    if not isinstance(row, Mapping):
        raise SchemaError(f"A row is a dict from names to values, not a {type(row).__name__}.")
    columns, position = draft.schema.columns, draft.next_position
    if not columns:
        with draft.transaction():
            _declare(draft, row)
            return append(draft, row)
    if row.keys() != columns.keys():
        raise _wrong_names(row, columns).at(row=position)
    draft.append({name: _encode(column, row[name], position) for name, column in columns.items()})
    return None


def extend(draft: Draft, rows: Iterable[Row] | Mapping[str, Any]) -> None:
    with draft.transaction():
        if isinstance(rows, Mapping):
            _extend_columns(draft, rows)
        else:
            for row in rows:
                append(draft, row)


def update(draft: Draft, name: str, rows: Any, values: Any) -> None:
    """One row takes one value. Several take one each, or share a value that is no sequence."""
    if is_one_row(rows):
        position = position_of(rows, draft.next_position)
        sample = _encode(draft.schema.column(name), values, position)
        draft.write(name, draft.id_at(position), sample)
        return
    positions = positions_of(rows, draft.next_position)
    if not _is_column(values):
        values = [values] * len(positions)
    if len(values) != len(positions):
        error = SchemaError(f"{len(values)} values were given for {len(positions)} rows.")
        raise error.at(tensor=name)
    with draft.transaction():
        row_ids = draft.schema.rows.ids_at(as_array(positions))
        _write_column(draft, name, values, row_ids, positions)


def without_rows(snapshot: Snapshot, positions: Positions) -> Snapshot:
    ascending = np.unique(as_array(positions))
    if not len(ascending):
        return snapshot
    row_ids = np.sort(snapshot.rows.ids_at(ascending))
    columns = {
        name: replace(column, cells=column.cells.without(row_ids))
        for name, column in snapshot.columns.items()
    }
    return replace(snapshot, rows=snapshot.rows.without(ascending), columns=columns)


def _extend_columns(draft: Draft, columns: Mapping[str, Any]) -> None:
    for name, values in columns.items():
        if not _is_column(values):
            error = SchemaError(
                f"extend() takes a list or array for each tensor, not a {type(values).__name__}. "
                "For one row, use append()."
            )
            raise error.at(tensor=name)
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise SchemaError(f"The columns must be equally long, but their lengths are {lengths}.")
    count = max(lengths.values(), default=0)
    if not draft.schema.columns:
        if not count:
            return
        present = {name: (v for v in values if v is not None) for name, values in columns.items()}
        _declare(draft, {name: next(values, None) for name, values in present.items()})
    if columns.keys() != draft.schema.columns.keys():
        raise _wrong_names(columns, draft.schema.columns)
    row_ids = range(draft.next_id, draft.next_id + count)
    positions = range(draft.next_position, draft.next_position + count)
    for name, values in columns.items():
        _write_column(draft, name, values, row_ids, positions)
    draft.add_rows(count)


def _write_column(
    draft: Draft, name: str, values: Any, row_ids: range | Ints, positions: Positions
) -> None:
    """Goes by parts, so that an array larger than memory can come from a mapped file."""
    if not isinstance(values, list | tuple | range) and not hasattr(values, "dtype"):
        values = list(values)
    step = _LIST_PART_ROWS
    if nbytes := getattr(values, "nbytes", 0):
        step = max(1, min(16 * step, CHUNK_BYTES * len(values) // nbytes))
    for start in range(0, len(values), step):
        part = slice(start, start + step)
        ids = as_array(row_ids[part])
        samples = draft.schema.column(name).htype.encode_many(values[part])
        if samples is not None:
            draft.write_many(name, ids, samples)
            continue
        for value, row_id, row in zip(values[part], ids.tolist(), positions[part], strict=True):
            draft.write(name, row_id, _encode(draft.schema.columns[name], value, int(row)))


def _encode(column: Column, value: Any, position: int) -> Sample | None:
    try:
        return None if value is None else column.htype.encode(value)
    except Error as error:
        error.at(tensor=column.name, row=position)
        raise


def _is_column(values: object) -> bool:
    if isinstance(values, str | bytes | bytearray | memoryview | File | Mapping | set | frozenset):
        return False
    return isinstance(values, Sized) and getattr(values, "ndim", 1) > 0


def _declare(draft: Draft, row: Row) -> None:
    if not row:
        raise SchemaError("The row is empty, and the dataset has no tensors.")

    def declared(snapshot: Snapshot) -> Snapshot:
        for name, value in row.items():
            snapshot = snapshot.with_new_tensor(name, htypes.infer(value))
        return snapshot

    draft.edit(declared)


def _wrong_names(given: Mapping[str, Any], columns: Mapping[str, Column]) -> SchemaError:
    absent: Sequence[str] = [name for name in columns if name not in given]
    for name in given:
        if name not in columns:
            near = difflib.get_close_matches(str(name), absent, 1)
            advice = f"Did you mean {near[0]!r}?" if near else "Add it with create_tensor()."
            return SchemaError(f"There is no tensor {name!r}. {advice}")
    return SchemaError(f"No value was given for {absent[0]!r}. Give None if there is none.")
