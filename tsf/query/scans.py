"""A dataset's rows as a table that DuckDB reads: only the columns that were asked of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tsf.query import arrows
from tsf.query.batches import as_arrow, batch_rows, weight
from tsf.query.blocks import Array
from tsf.query.formulas import Batch, Formula
from tsf.query.reading import THREADS
from tsf.table.selection import Selection
from tsf.threads import in_order

ROW = "#row"
"""The column of each row's number in the selection."""

_FIRST_ROWS = 16
_PLACES_FOR_A_KEY = 8


class Sieve:
    """Passes the keys of a small table that is joined, and a few others, by their lowest bits.

    DuckDB does the like for its own files. For a stream it would look each row up in a hash table.
    """

    def __init__(self, keys: Any) -> None:
        self._open = np.zeros(1 << (_PLACES_FOR_A_KEY * len(keys)).bit_length(), bool)
        self._open[self._places(keys)] = True

    def passes(self, values: Any) -> Array:
        return self._open.take(self._places(values))

    def _places(self, integers: Any) -> Array:
        plain: Array = integers.fill_null(0).to_numpy().astype(np.int64, copy=False)
        return plain & (len(self._open) - 1)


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
    may_stop: bool = False
    """If its reader may stop early, batches start small and none is read ahead."""

    def __len__(self) -> int:
        return len(self.rows if self.sample is None else self.sample)

    @property
    def schema(self) -> Any:
        fields = {name: arrows.arrow_type(formula.kind) for formula, name in self.columns.items()}
        return pa.schema(fields | {ROW: pa.int64()} if self.numbered or not fields else fields)

    def batches(self) -> Iterator[Any]:
        most = batch_rows(sum(weight(each, {self.slot: self.rows}) for each in self.columns))
        if self.may_stop or len(self) <= most:
            start, step = 0, _FIRST_ROWS if self.may_stop else most
            while start < len(self):
                yield from self._read(slice(start, start := start + min(step, most)))
                step = min(4 * step, most)
            return
        parts = (slice(start, start + most) for start in range(0, len(self), most))
        for batches in in_order(self._read, parts, THREADS, ahead=THREADS):
            yield from batches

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
