"""Counts, sizes, rows and tables as text for people."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_SHOWN_RANGES = 8


def printable(text: str) -> str:
    """With control characters escaped, so that a user's text cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table_text(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def size_text(nbytes: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun[-1] in "sx" else "s")


def rows_text(rows: Any) -> str:
    """Ascending positions, with stretches as in 3-9."""
    rows = np.asarray(rows)
    breaks = np.flatnonzero(np.diff(rows) != 1)[:_SHOWN_RANGES]
    firsts, lasts = rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)]
    parts = [str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True)]
    return ", ".join([*parts[:_SHOWN_RANGES], "..."] if len(parts) > _SHOWN_RANGES else parts)
