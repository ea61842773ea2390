"""A snapshot that is being edited. Each edit happens whole or not at all."""

import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.runs import STAMP, Runs
from tsf.errors import Error
from tsf.htypes.htype import Htype, Sample, Samples
from tsf.table.bypass import Placed
from tsf.table.column_writer import ColumnWriter
from tsf.table.snapshot import Column, Snapshot
from tsf.table.uploads import Uploads

_OPEN_BYTES = 128 << 20  # For all tensors' open chunks together.
_CHECK_EVERY_BYTES = 32 << 20
_SLOT_BYTES, _PLACED_BYTES = 24, 500


class Draft:
    """Writes gather in column writers, and are folded into the trees when someone reads.

    Call the methods that write within `with draft:`. Any thread may read `snapshot` at any time.
    """

    def __init__(self, base: Snapshot) -> None:
        self._locks = {os.getpid(): threading.RLock()}
        self.base = base
        self._folded = base
        self._visible: Snapshot | None = base  # None if there may be writes to fold.
        self._uploads = Uploads(base.reader.store)
        self._writers: dict[int, ColumnWriter] = {}
        self._touched: dict[str, ColumnWriter] = {}  # By name, those that may have writes to fold.
        self._first_id = secrets.randbelow(2**63 - 2**48)  # Of the rows not yet folded.
        self._appended = 0
        self.stamp = _new_stamp()
        """Of the cells to be committed. Work that writes no cell twice may set an earlier one."""
        self._unchecked_bytes = 0

    def __enter__(self) -> Self:
        self._lock.acquire()
        self._visible = None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._visible = None
        self._lock.release()
        if isinstance(error, Error):
            error.at(dataset=self.base.url)

    def __len__(self) -> int:
        visible = self._visible
        return self.next_position if visible is None else len(visible)

    @property
    def _lock(self) -> "threading.RLock":
        """One for each process: a fork may have copied the parent's while a thread held it."""
        pid = os.getpid()
        return self._locks.get(pid) or self._locks.setdefault(pid, threading.RLock())

    @property
    def snapshot(self) -> Snapshot:
        """The state now. During a transaction that is the state from before it."""
        while (visible := self._visible) is None:
            # If a transaction gets the lock first, it may wait for this very thread.
            if self._lock.acquire(timeout=0.01):
                try:
                    self._visible = self._fold()
                finally:
                    self._lock.release()
        return visible

    @property
    def changed(self) -> bool:
        waiting = self._appended or any(writer.has_writes for writer in self._touched.values())
        return bool(waiting) or self._folded is not self.base

    @property
    def schema(self) -> Snapshot:
        """The state with its tensors up to date, but perhaps not their rows and cells."""
        return self._folded

    @property
    def next_position(self) -> int:
        return len(self._folded) + self._appended

    @property
    def next_id(self) -> int:
        return self._first_id + self._appended

    def id_at(self, position: int) -> int:
        unfolded = position - len(self._folded)
        return self._folded.rows.id_at(position) if unfolded < 0 else self._first_id + unfolded

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hides the block's writes until it ends, and undoes them if it raises."""
        base, start = self.base, self._fold()
        if self._visible is None:
            self._visible = start
        try:
            yield
        except BaseException:
            self.rewind(start if self.base is base else self.base)
            raise

    def edit(self, change: Callable[[Snapshot], Snapshot]) -> None:
        self._folded = change(self._fold())

    def set_htype(self, name: str, htype: Htype) -> None:
        """The tensor gets a new writer, since the htype says how its chunks are stored."""
        self.edit(lambda state: state.with_column(replace(state.column(name), htype=htype)))
        self._writers.pop(self._folded.columns[name].id, None)

    def append(self, samples: Mapping[str, Sample | Placed | None]) -> None:
        """Adds a row from a sample for each tensor."""
        self._bound_memory()
        folded, appended, row_id = self._folded, self._appended, self.next_id
        try:
            for name, column in folded.columns.items():
                self._write(column, row_id, samples[name])
            self._appended += 1
        except BaseException:
            self._folded, self._appended = folded, appended
            for writer in self._touched.values():
                writer.retract(row_id)
            raise

    def write(self, name: str, row_id: int, sample: Sample | Placed | None) -> None:
        self._bound_memory()
        folded = self._folded
        try:
            self._write(folded.columns[name], row_id, sample)
        except Error:  # Raised before the slot is taken.
            self._folded = folded
            raise

    def write_many(self, name: str, row_ids: Ints, samples: Samples) -> None:
        """Only in a transaction."""
        self._bound_memory()
        if samples.dtype is not None:
            self._admit(self._folded.columns[name], samples.dtype)
        self._writer(self._folded.columns[name]).write_many(row_ids, samples)
        self._unchecked_bytes += len(samples.data) + _SLOT_BYTES * len(row_ids)

    def write_runs(self, name: str, runs: Runs) -> None:
        """Points cells to chunks that are stored already. Only in a transaction."""
        column, stamped = self._fold().column(name), runs.places.copy()
        stamped[:, STAMP] = self.stamp
        cells = column.cells.assigned(replace(runs, places=stamped))
        self._folded = self._folded.with_column(replace(column, cells=cells))

    def add_rows(self, count: int) -> None:
        """Adds the rows from `next_id` on, whose cells were written in this transaction."""
        self._appended += count

    def flush(self) -> Snapshot:
        """Stores the chunks, and returns the state for a commit. The draft keeps its changes."""
        snapshot = self._fold()
        self.stamp = _new_stamp()
        for column in snapshot.columns.values():
            if column.id in self._writers:
                self._writers[column.id].close_for_commit()
        self._writers = {}
        self._uploads.finish()
        return snapshot

    def store_chunks(self, least_bytes: int) -> None:
        """Stores all but the open chunks that hold less than this."""
        for writer in self._writers.values():
            if writer.sample_bytes >= least_bytes:
                writer.close_chunk()
        self._uploads.finish()

    def rewind(self, snapshot: Snapshot) -> None:
        """Goes back to an earlier state. Row ids that it gives up are never used again."""
        writers, touched, rows = self._writers, self._touched, (snapshot, self.next_id, 0)
        # One statement, which no interrupt can split. A writer comes back once it has forgotten.
        (self._folded, self._first_id, self._appended), self._writers, self._touched = rows, {}, {}
        for writer in touched.values():
            writer.forget()
        self._writers = writers

    def start_from(self, base: Snapshot) -> None:
        """Drops every change."""
        self.rewind(base)
        self._writers, self.base, self.stamp = {}, base, _new_stamp()
        self._uploads.abandon()

    def _writer(self, column: Column) -> ColumnWriter:
        writer = self._writers.get(column.id)
        if writer is None:
            writer = ColumnWriter(column.htype, self.base.reader, self._uploads)
            self._writers[column.id] = writer
        self._touched[column.name] = writer
        return writer

    def _write(self, column: Column, row_id: int, sample: Sample | Placed | None) -> None:
        if sample and sample.dtype is not None and sample.dtype is not column.htype.known_dtype:
            self._admit(column, sample.dtype)
        if isinstance(sample, Placed):
            self._writer(column).write_placed(row_id, sample)
            self._unchecked_bytes += _PLACED_BYTES
        else:
            data, shape, _ = sample or (b"", None, None)
            self._writer(column).write(row_id, data, shape)
            self._unchecked_bytes += len(data) + _SLOT_BYTES

    def _admit(self, column: Column, dtype: np.dtype[Any]) -> None:
        known = column.htype.known_dtype
        if known is None or not np.can_cast(dtype, known):
            self._folded = self._folded.with_column(
                replace(column, htype=column.htype.admitting(dtype))
            )

    def _fold(self) -> Snapshot:
        folded = self._folded
        if self._appended:
            folded = replace(folded, rows=folded.rows.appended(self._first_id, self._appended))
        written = {name: writer for name, writer in self._touched.items() if writer.has_writes}
        if written:
            columns = dict(folded.columns)
            for name, writer in written.items():
                cells = writer.applied_to(columns[name].cells, self.stamp)
                columns[name] = replace(columns[name], cells=cells)
            folded = replace(folded, columns=columns)
        self._folded, self._first_id, self._appended = folded, self.next_id, 0
        for writer in written.values():
            writer.mark_applied()
        self._touched = {}
        return folded

    def _bound_memory(self) -> None:
        if self._unchecked_bytes < _CHECK_EVERY_BYTES:
            return
        writers = sorted(self._writers.values(), key=lambda writer: writer.open_bytes)
        excess = sum(writer.open_bytes for writer in writers) - _OPEN_BYTES
        while excess > 0:
            self._uploads.make_room()
            excess -= writers[-1].open_bytes
            writers.pop().close_chunk()
        self._fold()
        self._unchecked_bytes = 0


def _new_stamp() -> int:
    """Never 0, which is the stamp of a cell that was never written."""
    return 1 + secrets.randbelow(2**63 - 1)
