"""Drops, as they are scanned, most of the rows that have no partner in a join to a small table.

DuckDB does the like for its own files. For a stream it would look each row up in its hash table.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from tsf.query.blocks import Array

_PLACES_FOR_A_KEY = 8


class Sieve:
    """Passes each of some integers, and a few others. It goes by their lowest bits."""

    def __init__(self, keys: Any) -> None:
        self._open = np.zeros(1 << (_PLACES_FOR_A_KEY * len(keys)).bit_length(), bool)
        self._open[self._places(keys)] = True

    def passes(self, values: Any) -> Array:
        return self._open.take(self._places(values))

    def _places(self, integers: Any) -> Array:
        plain: Array = integers.fill_null(0).to_numpy().astype(np.int64, copy=False)
        return plain & (len(self._open) - 1)


def is_worthwhile(keys: Any, rows: int) -> bool:
    return bool(pa.types.is_integer(keys.type)) and 4 * len(keys) <= rows


def equal_columns(condition: exp.Expr) -> Iterator[tuple[str, str]]:
    """The names of those that are equal wherever it holds, both ways round."""
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        for part in condition.flatten():
            yield from equal_columns(part)
    elif isinstance(condition, exp.EQ):
        left, right = condition.left.unnest(), condition.right.unnest()
        if isinstance(left, exp.Column) and isinstance(right, exp.Column):
            yield from ((left.name, right.name), (right.name, left.name))
