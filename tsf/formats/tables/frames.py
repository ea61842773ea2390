"""Tables in memory: pandas' DataFrames, and whatever can hand itself over as Arrow."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from tsf import htypes
from tsf.formats.intake import Intake
from tsf.formats.options import Options
from tsf.formats.tables import arrow
from tsf.formats.tables.arrow_values import arrow as pyarrow
from tsf.formats.tables.parts import NamedFiles

_BATCH_ROWS = 8192


def is_frame(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__") or hasattr(source, "reset_index")


def read(source: Any, options: Options, intake: Intake) -> None:
    objects: dict[str, list[Any]] = {}
    with arrow.arrow_errors("The table"):
        is_pandas = hasattr(source, "reset_index")
        table = _from_pandas(source, objects) if is_pandas else pyarrow().table(source)
    for name in table.column_names:  # In order, whichever way each goes in.
        values = objects.get(name, ())
        first = next((value for value in values if value is not None), None)
        is_mixed = isinstance(first, str | int | float | list | dict)
        htype = options.htype_of(name) or ("json" if is_mixed else htypes.infer(first))
        intake.declare(name, htype)

    def batches(names: list[str]) -> Iterator[Any]:
        for start in range(0, table.num_rows, _BATCH_ROWS):
            yield table.slice(start, _BATCH_ROWS)

    named = NamedFiles.of(None, "", options)
    part = arrow.Part("The table", table.schema, table.num_rows, batches, named, objects=objects)
    arrow.read([part], options, intake)


def _from_pandas(frame: Any, objects: dict[str, list[Any]]) -> Any:
    """An index that has a name is a column. One that Arrow cannot hold is left to `objects`."""
    pa, columns = pyarrow(), []
    frame = frame.to_frame() if frame.ndim == 1 else frame
    is_kept = frame.index.dtype.kind not in "iu" or any(frame.index.names)
    if is_kept and len(frame) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    for name, values in frame.items():
        are_paths = values.dtype == object and any(isinstance(v, PurePath) for v in values)
        array = _as_arrow(values.map(str, na_action="ignore") if are_paths else values)
        if array is None:
            pairs = zip(values.tolist(), values.isna(), strict=True)
            objects[str(name)] = [None if is_gap else value for value, is_gap in pairs]
        columns.append(pa.nulls(len(frame)) if array is None else array)
    return pa.table(columns, names=list(map(str, frame.columns)))


def _as_arrow(values: Any) -> Any:
    """None also for dicts, to which Arrow would add each other's keys."""
    pa = pyarrow()
    has_own_nan = isinstance(values.dtype, np.dtype) and values.dtype.kind == "f"
    try:
        array = pa.array(values, from_pandas=not has_own_nan)
    except (pa.ArrowException, OverflowError, TypeError):
        return None
    holds_dicts = values.dtype == object and "struct<" in str(array.type)
    return None if holds_dicts and "binary" not in str(array.type) else array
