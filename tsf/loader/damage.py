"""Reads what can be read of some rows, by halving those among which there is damage."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsf.errors import Error
from tsf.loader.feed import DAMAGE
from tsf.table.selection import Selection


def read_around_damage(
    rows: Selection,
    read: Callable[[Selection], NDArray[Any]],
    stand_in: Callable[[Selection, Error], object],
    finest: int = 1,
) -> NDArray[Any]:
    """`read(rows)`, but with a stand-in throughout each damaged stretch of up to `finest` rows."""
    try:
        return read(rows)
    except DAMAGE as error:
        if len(rows) <= finest:
            return np.full(len(rows), stand_in(rows, error), object)
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return np.concatenate([read_around_damage(half, read, stand_in, finest) for half in halves])
