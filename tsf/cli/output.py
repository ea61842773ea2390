"""Text that is safe for a terminal, and JSON that every parser takes."""

import json
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

import numpy as np

from tsf.dataset.summary import printable

_MOST_ELEMENTS, _SHOWN_RANGES = 1000, 8


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def rows_text(rows: Any) -> str:
    """Ascending positions, with stretches as in 3-9."""
    rows = np.asarray(rows)
    breaks = np.flatnonzero(np.diff(rows) != 1)[:_SHOWN_RANGES]
    firsts, lasts = rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)]
    parts = [str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True)]
    return ", ".join([*parts[:_SHOWN_RANGES], "..."] if len(parts) > _SHOWN_RANGES else parts)


def print_json(data: object) -> None:
    """NaN and infinities, which JSON lacks, become null. A large value is only described."""
    text = json.dumps(data, default=_plain)
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def _plain(value: Any) -> object:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, np.ndarray) and value.size > _MOST_ELEMENTS:
        return {"dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, bytes):
        return {"bytes": len(value)}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biuf" else value.astype(str).tolist()
    return list(value) if isinstance(value, range) else str(value)
