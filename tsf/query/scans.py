"""A dataset's rows as a table that DuckDB reads: only the columns that were asked of it."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tsf.query import arrows
from tsf.query.batches import as_arrow, batch_rows, weight
from tsf.query.formulas import Batch, Formula
from tsf.query.reading import THREADS
from tsf.query.sieves import Sieve
from tsf.table.selection import Selection

ROW = "#row"
"""The column of each row's number in the selection."""

_FIRST_ROWS = 16


@dataclass(eq=False)
class Scan:
    name: str
    rows: Selection
    slot: int
    columns: dict[Formula, str] = field(default_factory=dict)
    numbered: bool = False
    sample: Any = None
    """The numbers of the only rows to give."""
    sieves: dict[str, Sieve] = field(default_factory=dict)
    """By the name of a column. The statement has no use for the rows that one holds back."""

    def __len__(self) -> int:
        return len(self.rows if self.sample is None else self.sample)

    @property
    def schema(self) -> Any:
        fields = {name: arrows.arrow_type(formula.kind) for formula, name in self.columns.items()}
        return pa.schema(fields | {ROW: pa.int64()} if self.numbered or not fields else fields)

    def batches(self, *, may_stop: bool) -> Iterator[Any]:
        """If the reader `may_stop` early, batches start small and none is read ahead."""
        most = batch_rows(sum(weight(each, {self.slot: self.rows}) for each in self.columns))
        if may_stop or len(self) <= most:
            start, step = 0, _FIRST_ROWS if may_stop else most
            while start < len(self):
                yield from self._read(slice(start, start := start + min(step, most)))
                step = min(4 * step, most)
            return
        with ThreadPoolExecutor(THREADS, "tsf-scan") as pool:
            ahead: deque[Future[list[Any]]] = deque()
            for start in range(0, len(self), most):
                ahead.append(pool.submit(self._read, slice(start, start + most)))
                if len(ahead) > THREADS:
                    yield from ahead.popleft().result()
            while ahead:
                yield from ahead.popleft().result()

    def _read(self, part: slice) -> list[Any]:
        rows = self.rows[part if self.sample is None else self.sample[part]]
        batch, schema = Batch(len(rows), {self.slot: rows}), self.schema
        arrays = [as_arrow(formula, batch) for formula in self.columns]
        if len(arrays) < len(schema):
            whole = self.sample is None
            arrays.append(
                np.arange(part.start, part.start + len(rows)) if whole else self.sample[part]
            )
        table = pa.table(arrays, schema=schema)
        for name, sieve in self.sieves.items():
            table = table.take(np.flatnonzero(sieve.passes(table[name])))
        return list(table.to_batches())
