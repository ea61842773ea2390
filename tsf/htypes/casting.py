"""Turns what users give into arrays without ever changing a value in silence."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tsf.errors import SchemaError, ShapeError

_TEXT_ADVICE = "Use htype='text', 'bytes' or 'json' for values that are not numbers."


def storable_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype in little-endian form, if it means the same on every machine."""
    try:
        found = np.dtype(dtype)
    except TypeError:
        raise SchemaError(f"{dtype!r} is not a NumPy dtype.") from None
    if found.kind not in "biufcmM" or found.char in "gG":
        raise SchemaError(f"A tensor cannot hold the dtype {found}. {_TEXT_ADVICE}")
    return np.dtype(found.newbyteorder("<").str)


def as_array(value: Any) -> NDArray[Any]:
    """`value` as an array of whatever dtype holds it exactly."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise SchemaError("The mask of a masked array would be lost. Store `array.filled()`.")
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        try:
            return np.asarray(value.numpy(force=True))
        except TypeError:
            raise SchemaError(f"NumPy cannot hold this {value.dtype}. Convert it first.") from None
    try:
        array = np.asarray(value)
    except ValueError:
        raise ShapeError("A sample's nested lists differ in length. Use htype='json'.") from None
    made_floats = isinstance(value, list | tuple) and array.dtype.kind in "fc"
    if made_floats and array.dtype.itemsize >= 8 and (abs(array) >= 2.0**53).any():
        return _keep_integers(value, array)
    return array


def _keep_integers(value: Any, array: NDArray[Any]) -> NDArray[Any]:
    """NumPy makes floats of a list such as `[1, 2**63 + 1]`."""
    items = np.array(value, object).ravel().tolist()
    if all(isinstance(item, int | np.integer) and item >= 0 for item in items):
        return np.array([int(item) for item in items], np.uint64).reshape(array.shape)
    for item, rounded in zip(items, array.ravel().tolist(), strict=True):
        if isinstance(item, int | np.integer) and int(item) != rounded:
            raise SchemaError(f"{item} would become {rounded} beside the sample's other numbers.")
    return array


def cast(array: NDArray[Any], dtype: np.dtype[Any], *, may_round: bool) -> NDArray[Any]:
    """The same values in `dtype`. Only floats are ever rounded, and only if `may_round`."""
    if array.dtype == dtype:
        return array
    source = storable_dtype(array.dtype)
    if not array.size:
        return np.empty(array.shape, dtype)
    if source.kind != dtype.kind and (source.kind in "mM" or dtype.kind in "mM"):
        raise SchemaError(f"Values of dtype {source} do not fit the dtype {dtype}.")
    if source.kind == "c" and dtype.kind != "c":
        changed = array.imag != 0
        if not changed.any():
            return cast(array.real, dtype, may_round=may_round)
    else:
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
            changed = _changed(array, result, may_round)
        if not changed.any():
            return result
    advice = "Convert it yourself if that is meant, or declare a dtype that holds it."
    raise SchemaError(f"{array[changed][0]} does not fit the dtype {dtype}. {advice}")


def _changed(old: NDArray[Any], new: NDArray[Any], may_round: bool) -> NDArray[np.bool_]:
    if may_round and old.dtype.kind in "fc" and new.dtype.kind in "fc":
        return np.asarray(np.isfinite(old) & ~np.isfinite(new))
    if new.dtype.kind == "c" and old.dtype.kind != "c":
        new = new.real
    # Each comparison alone misses something: one rounds large integers, the other wraps signs.
    changed = (new != old) | (new.astype(old.dtype) != old)
    if {old.dtype.kind, new.dtype.kind} in ({"f", "i"}, {"f", "u"}):
        # Some processors clamp a float that is too large, which can undo a rounding.
        floats, integers = (old, new) if old.dtype.kind == "f" else (new, old)
        changed |= floats.astype(np.float64) >= float(np.iinfo(integers.dtype).max + 1)
    return np.asarray(changed & ((old == old) | (new == new)))
