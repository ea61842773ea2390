"""The keys that a user gives to `lookup`, in order, and as a tensor would store them.

`None`, and a number that the dtype cannot hold, are in no row, and so are left out.
"""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsf.errors import SchemaError, ShapeError
from tsf.htypes.casting import as_array, cast, without_labels
from tsf.htypes.class_label import ClassLabel
from tsf.htypes.htype import Htype
from tsf.storage import Bytes
from tsf.table.columns import StoredColumn


def strings(keys: Any, htype: Htype) -> list[Bytes]:
    return [htype.encode(key).data for key in _listed(keys, htype) if key is not None]


def numbers(keys: Any, htype: Htype) -> NDArray[Any]:
    keys = _listed(keys, htype)
    with suppress(SchemaError, ShapeError):  # One by one is slower, but finds the key at fault.
        return cast(as_array(keys).ravel(), htype.dtype, may_round=True)
    each = (_numbers_in(key, htype) for key in keys if key is not None)
    return np.concatenate([np.empty(0, htype.dtype), *each])


def _listed(keys: Any, htype: Htype) -> Any:
    keys = keys.values_for(htype) if isinstance(keys, StoredColumn) else without_labels(keys)
    if isinstance(keys, str | Bytes) or not isinstance(keys, Iterable):
        return [keys]
    return np.ma.asanyarray(keys).compressed() if hasattr(keys, "ndim") else list(keys)


def _numbers_in(key: Any, htype: Htype) -> NDArray[Any]:
    if isinstance(key, list | tuple | np.ndarray):
        return numbers(key, htype)
    if isinstance(htype, ClassLabel) and isinstance(key, str):
        return np.frombuffer(htype.encode(key).data, htype.dtype)
    if isinstance(key, Decimal):  # SQL's sums are.
        key = int(key) if key.is_finite() and key == int(key) else float(key)
    given = "i" if isinstance(key, int) else as_array(key).dtype.kind
    is_of_its_kind = given == htype.dtype.kind or {given, htype.dtype.kind} <= set("biufc")
    if htype.known_dtype is not None and not is_of_its_kind:
        raise SchemaError(f"The key {key!r} is no value of the dtype {htype.dtype}.")
    with suppress(SchemaError):
        return cast(as_array(key).ravel(), htype.dtype, may_round=True)
    return np.empty(0, htype.dtype)
