"""The driver of `compute`: it hands out the stale rows, and commits what comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

from tsf import progress
from tsf.chunk_encoder.cell_map import CellMap
from tsf.chunk_encoder.id_set import IdSet
from tsf.chunk_encoder.runs import Runs
from tsf.compute import receipts
from tsf.compute.backlog import Backlog
from tsf.compute.batches import Filler, Function, rows_named
from tsf.compute.engines import Engine
from tsf.compute.job import Intervals
from tsf.compute.landing import land, overtaken
from tsf.compute.pieces import Piece
from tsf.compute.pieces_in_order import makers
from tsf.compute.pieces_pace import Pace
from tsf.errors import SchemaError
from tsf.htypes.undecided import Undecided
from tsf.processes.failures import WorkerLost
from tsf.table import lineage
from tsf.table.snapshot import Column, Snapshot, check_name
from tsf.version_control.workspace import Workspace

_BATCH_ROWS, _BATCH_BYTES = 256, 16 << 20
_PIECE_INPUT_BYTES = 64 << 20


@dataclass(frozen=True)
class ComputeReport:
    commit_id: str | None
    """Where the branch is now."""
    rows: int
    """How many were computed."""


@dataclass(frozen=True)
class Request:
    name: str
    fn: Function | type
    inputs: Sequence[str]
    version: receipts.Version
    batch_size: int | None
    commit_every: float | None

    def __post_init__(self) -> None:
        check_name(self.name, "tensor")
        if not callable(self.fn):
            raise SchemaError(f"fn is a function or a class, not a {type(self.fn).__name__}.")
        if not self.inputs or not all(isinstance(name, str) for name in self.inputs):
            raise SchemaError(f"inputs names one or more tensors; {self.inputs!r} does not.")
        if self.name in self.inputs:
            error = SchemaError("A tensor cannot be its own input. Compute another from it.")
            raise error.at(tensor=self.name)
        if isinstance(self.version, bool) or not isinstance(self.version, str | int | None):
            raise SchemaError(f"version is a str or an int, not {self.version!r}.")
        size = self.batch_size
        if size is not None and not (isinstance(size, Integral) and size > 0):
            raise SchemaError(f"batch_size is a count of 1 or more, not {size!r}.")


class Compute:
    """Inputs are read as they were at the start, wherever the branch moves meanwhile."""

    def __init__(self, workspace: Workspace, request: Request) -> None:
        self._workspace, self._draft, self._request = workspace, workspace.draft, request
        self._start = start = workspace.draft.base
        self._intervals = Intervals(request.commit_every)
        self._inputs = [start.column(name) for name in dict.fromkeys(request.inputs)]
        self._row_bytes = 1 + sum(column.mean_bytes for column in self._inputs)
        fitting = max(1, min(_BATCH_ROWS, int(_BATCH_BYTES / self._row_bytes)))
        self._batch_size = int(request.batch_size or fitting)
        self._old = old = start.columns.get(request.name)
        self._due = receipts.due(start, old and old.receipts, self._inputs, request.version)
        self._backlog = Backlog(start.rows, self._due.id_set())
        self._earned: list[Runs] = []  # The receipts of the rows that are not yet committed.
        self._done = 0

    def run(self, engine: Engine) -> ComputeReport:
        """However it ends, the batches that were finished are committed."""
        with self._draft as draft:
            if self._old is None:
                name = self._request.name
                draft.edit(partial(Snapshot.with_new_tensor, name=name, htype=Undecided()))
            if self._backlog.total:
                try:
                    self._fill(engine)
                finally:
                    if self._earned:
                        self._commit()
            elif not (self._old and self._is_recorded_in(self._old)):
                self._commit()
        return ComputeReport(self._workspace.version.commit_id, self._done)

    def _fill(self, engine: Engine) -> None:
        name, fn = self._request.name, self._request.fn
        inputs = tuple(column.name for column in self._inputs)
        filler = Filler(self._start, name, fn, inputs, self._batch_size, engine.is_inline)
        tensor_id = self._draft.schema.column(name).id
        self._show()
        with makers(engine, self._draft, filler.set_up, [name]) as workers:
            pace = Pace(workers.workers.count)
            for positions, piece, outcome in workers.made(
                self._tasks(pace),
                refused=lambda outcome: isinstance(outcome.failure, SchemaError),
                instead=self._give_up,
            ):
                self._add(positions, piece)
                if outcome.failure is not None:
                    raise outcome.failure
                pace.note(piece.rows, outcome.seconds, piece.nbytes)
                if self._intervals.is_due and self._done < self._backlog.total:
                    self._commit()
                    now = self._draft.schema.columns.get(name)
                    if not (now and now.has_id(tensor_id)):
                        raise overtaken(name)
                self._show()

    def _tasks(self, pace: Pace) -> Iterator[IdSet]:
        """Each is whole batches, so the function gets the same ones whatever the timing."""
        while self._backlog:
            rows = min(pace.count(len(self._backlog)), int(_PIECE_INPUT_BYTES / self._row_bytes))
            yield self._backlog.take(max(1, rows // self._batch_size) * self._batch_size)

    def _give_up(self, positions: IdSet, how: WorkerLost) -> list[IdSet]:
        where = f"{self._request.name!r} for {rows_named(positions.ids())}"
        raise RuntimeError(f"A worker {how} in computing {where}, each time.") from how

    def _add(self, positions: IdSet, piece: Piece) -> None:
        if piece.rows:
            ids = self._start.rows.ids_at(positions.ids()[: piece.rows])
            with self._draft.transaction():
                piece.write_to(self._draft, ids)
            self._earned.append(receipts.among(self._due, IdSet.of(ids)))
            self._done += piece.rows

    def _show(self) -> None:
        progress.report(f"Computing {self._request.name}", self._done, self._backlog.total)

    def _commit(self) -> None:
        earned, self._earned = Runs.concatenate([Runs.of_no_cells(), *self._earned]), []
        name, record = self._request.name, self._record()

        def noted(state: Snapshot) -> Snapshot:
            column = state.column(name)
            held = (column.receipts or CellMap(state.reader)).assigned(earned[earned.ids.argsort()])
            return state.with_column(replace(column, lineage=record, receipts=held or None))

        self._draft.edit(noted)
        rows = int(earned.counts.sum())
        metadata = {
            "tensor": name,
            "function": record["function"],
            "version": record["version"],
            "inputs": [column.name for column in self._inputs],
            "inputs_commit": record["commit"],
            "rows": rows,
        }
        message = f"Compute {name} for {'1 row' if rows == 1 else f'{rows:,} rows'}"
        land(self._workspace, name, message, metadata)
        self._intervals.start_next()

    def _record(self) -> dict[str, Any]:
        return {
            "kind": "compute",
            "function": lineage.function_name(self._request.fn),
            "version": self._request.version,
            "inputs": [{"id": column.id, "name": column.name} for column in self._inputs],
            "commit": self._start.commit_id,
        }

    def _is_recorded_in(self, column: Column) -> bool:
        ids = lineage.input_ids(column)
        return (
            (column.lineage or {}).get("version") == self._request.version
            and len(ids) == len(self._inputs)
            and all(any(map(tensor.has_id, ids)) for tensor in self._inputs)
        )
