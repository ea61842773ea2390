"""A hash of an item that is the same in every process, as a pickle's is not."""

import os
from typing import Any

import msgpack
import numpy as np
import xxhash

from tsf.errors import SchemaError
from tsf.table.lineage import function_name


def fingerprint(item: object) -> bytes:
    try:
        data = msgpack.packb(item, default=_plain, unicode_errors="surrogatepass")
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(
            f"A job cannot recognise a {type(item).__name__} when it resumes: {error}. Give items "
            "such as paths, numbers or dicts, and open them in fn."
        ) from None
    return xxhash.xxh3_64_digest(data)


def _plain(value: Any) -> Any:
    """One step nearer to what msgpack can hold."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int):  # Of more than 64 bits.
        return ["int", hex(value)]
    if isinstance(value, np.generic):
        return value.item() if value.dtype.kind in "biuf" else [value.dtype.str, value.tobytes()]
    if isinstance(value, set | frozenset):
        return ["set", sorted(map(fingerprint, value))]
    if hasattr(value, "__qualname__"):
        return function_name(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        elements = array.tolist() if array.dtype.hasobject else array.tobytes()
        return [array.dtype.str, array.shape, elements]
    parts = value.__reduce_ex__(4)
    return parts if isinstance(parts, str) else [parts[:3], *(list(p or ()) for p in parts[3:5])]
