"""What the page must know of some rows before it lays them out."""

from contextlib import suppress
from typing import Any

from tsf.errors import Error
from tsf.table.selection import Selection
from tsf.table.snapshot import Column
from tsf.viewer import cells, histograms

_ROWS_LOOKED_AT = 16


def tensors(rows: Selection) -> list[dict[str, Any]]:
    return [_tensor(rows, column) for column in rows.snapshot.columns.values()]


def kind_in(rows: Selection, column: Column) -> str:
    """How most of the tensor's samples are shown. For a stored one, nothing is read."""
    root = column.cells.root
    shape = root.bounds.greatest if root else None
    if root is None:
        with suppress(Error):  # The cells will tell of it.
            shape = next(filter(None, rows[:_ROWS_LOOKED_AT].shapes(column)), None)
    return cells.kind_of(column.htype, shape)


def _tensor(rows: Selection, column: Column) -> dict[str, Any]:
    kind, htype = kind_in(rows, column), column.htype
    return {
        "name": column.name,
        "htype": htype.name,
        "dtype": None if htype.dtype.kind == "O" else htype.dtype.name,
        "kind": kind,
        "bytes": column.mean_bytes,
        "charts": histograms.has_charts(column, kind),
    }
