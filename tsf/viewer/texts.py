"""Values as text of a bounded length."""

import json
import sys
from typing import Any

import numpy as np

from tsf.chunk_encoder.shapes import Shape

BRIEF, FULL = 300, 100_000

_BRIEF_ELEMENTS, _FULL_ELEMENTS = 8, 4096


def text_of(value: Any, full: bool) -> str:
    most = FULL if full else BRIEF
    if isinstance(value, str):
        text = value
    elif isinstance(value, np.ndarray):
        text = _array(value, full)
    elif isinstance(value, bytes):
        text = f"{len(value):,} bytes: {value[: 1024 if full else 12].hex(' ')}"
    elif isinstance(value, dict | list | bool):
        text = json.dumps(value, ensure_ascii=False, indent=2 if full else None, default=_plain)
    else:
        text = str(value)
    return text if len(text) <= most else text[:most] + "…"


def shape_text(shape: Shape) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, shape))


def _array(array: np.ndarray[Any, Any], full: bool) -> str:
    """Numbers are exact in full, and rounded in brief."""
    text = np.array2string(
        array,
        max_line_width=sys.maxsize,  # The page wraps it.
        separator=", ",
        threshold=_FULL_ELEMENTS if full else _BRIEF_ELEMENTS,
        edgeitems=8 if full else 3,
        formatter={"all": str, "float_kind": str if full else "{:.5g}".format},
    )
    return text if full else " ".join(text.split())


def _plain(value: Any) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
