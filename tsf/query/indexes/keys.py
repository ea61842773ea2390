"""The key index, and the scan that gives the same answers: rows by a value that they hold."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from numbers import Number
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tsf.chunk_encoder.cells import Cells
from tsf.chunk_encoder.id_set import IdSet
from tsf.chunk_encoder.records import Ints
from tsf.errors import SchemaError
from tsf.htypes.casting import as_array, cast, without_labels
from tsf.htypes.class_label import ClassLabel
from tsf.htypes.htype import Htype
from tsf.query.indexes import hashed
from tsf.query.indexes.built import Built, gathered
from tsf.query.indexes.scope import Hits, Scope, by_id
from tsf.storage import Bytes
from tsf.table.segment import Entries, Segment
from tsf.table.selection import Selection
from tsf.table.snapshot import Column

KIND = "key"

_ENTRY = np.dtype([("id", "<i8"), ("hash", "<u8"), ("check", "<u8")])


def holds_keys(htype: Htype) -> bool:
    is_numbers = htype.name in ("generic", "class_label", "undecided") and htype.dtype.kind != "c"
    return is_numbers or htype.name in ("text", "bytes")


def build(rows: Selection, column: Column) -> Built:
    def parts() -> Iterator[tuple[int, Entries]]:
        for part, cells in rows.batches(column):
            entries = _entries_of(cells, column.htype)
            entries["id"] = part.row_ids()[entries["id"]]
            yield len(part), entries

    count, entries = gathered(parts(), len(rows))
    return Built(count, _ENTRY.itemsize, hashed.store_hashed(rows.snapshot.reader.store, entries))


def find(rows: Selection, column: Column, keys: Any) -> Hits:
    """A row's score is less the later its key is given."""
    wanted = _Wanted(_given(keys, column.htype))
    if not len(wanted.hashes):
        return Hits.joined([])
    scope = Scope(rows, column, KIND)
    if scope.coverage is None:
        return _scanned(rows, column, wanted)

    def found_in(covered: tuple[Segment, IdSet]) -> Hits:
        segment, ids = covered
        hits = wanted.hits(hashed.found_in(scope.reader, segment, wanted.hashes, _ENTRY))
        return hits.take(scope.wanted(ids).holds(hits.rows))

    pending = scope.rows_of(scope.wanted(scope.coverage.pending))
    found = scope.reader.store.map(found_in, scope.coverage.segments)
    return scope.placed(Hits.joined([*found, by_id(pending, _scanned(pending, column, wanted))]))


class _Wanted:
    def __init__(self, entries: Entries) -> None:
        self.hashes = np.unique(entries["hash"])
        self._keys, self._turns = np.unique(_whole_keys(entries), return_index=True)

    def hits(self, entries: Entries) -> Hits:
        """Each row once, for the first of its keys."""
        keys = _whole_keys(entries)
        nearest = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        hits = Hits(entries["id"], -self._turns[nearest].astype(np.float64))
        hits = hits.take(self._keys[nearest] == keys).ranked()
        return hits.take(np.unique(hits.rows, return_index=True)[1])


def _whole_keys(entries: Entries) -> NDArray[np.bytes_]:
    return np.stack([entries["hash"], entries["check"]], axis=1).view("S16").ravel()


def _scanned(rows: Selection, column: Column, wanted: _Wanted) -> Hits:
    found, done = [], 0
    for part, cells in rows.batches(column):
        hits = wanted.hits(hashed.matching(_entries_of(cells, column.htype), wanted.hashes))
        found.append(Hits(done + hits.rows, hits.scores))
        done += len(part)
    return Hits.joined(found)


def _entries_of(cells: Cells, htype: Htype) -> Entries:
    """Their ids are places among the cells. Each element of an array is a key of its row."""
    if htype.plain:
        counts = (cells.stops - cells.starts) // htype.dtype.itemsize
        owners = np.repeat(np.arange(len(counts)), counts)
        return _of_numbers(cells.end_to_end().view(htype.dtype), owners)
    owners = np.flatnonzero(np.not_equal(cells.shapes, np.array(None)))
    return _of_strings((data for data, _ in cells.take(owners).samples()), owners)


def _of_numbers(values: NDArray[Any], owners: Ints | int) -> Entries:
    entries = np.zeros(len(values), _ENTRY)
    if values.dtype.kind == "f":
        bits = (values.astype("<f8") + 0.0).view("<u8")  # Adding turns -0.0 into 0.0.
    else:
        bits = values.astype("<i8").view("<u8")
    entries["id"], entries["hash"] = owners, bits
    return entries.compress(values == values)  # NaN and NaT equal nothing.


def _of_strings(strings: Iterable[Bytes], owners: Ints | int) -> Entries:
    digests = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, strings)), ">u8").reshape(-1, 2)
    entries = np.zeros(len(digests), _ENTRY)
    entries["id"], entries["check"], entries["hash"] = owners, digests[:, 0], digests[:, 1]
    return entries


def _given(keys: Any, htype: Htype) -> Entries:
    """In order. `None`, and a number that the dtype cannot hold, are in no row."""
    keys = without_labels(keys.numpy() if hasattr(keys, "htype") else keys)
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        keys = [keys]
    keys = np.asarray(keys).ravel() if hasattr(keys, "ndim") else list(keys)
    if htype.plain:
        return _of_numbers(_numbers(keys, htype), 0)
    return _of_strings((htype.encode(key).data for key in keys if key is not None), 0)


def _numbers(keys: Any, htype: Htype) -> NDArray[Any]:
    with suppress(SchemaError):  # One by one is slower, but finds the key that is at fault.
        return _as_stored(keys, htype)
    numbers = [np.empty(0, htype.dtype)]
    for key in keys:
        if isinstance(htype, ClassLabel) and isinstance(key, str):
            numbers.append(np.frombuffer(htype.encode(key).data, htype.dtype))
        elif isinstance(key, Number | np.number | np.bool_ | np.datetime64 | date | timedelta):
            with suppress(SchemaError):
                numbers.append(_as_stored(key, htype))
        elif key is not None and htype.known_dtype is not None:
            raise SchemaError(f"The key {key!r} is no value of the dtype {htype.dtype}.")
    return np.concatenate(numbers)


def _as_stored(keys: Any, htype: Htype) -> NDArray[Any]:
    return cast(as_array(keys).ravel(), htype.dtype, may_round=True)
