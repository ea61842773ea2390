"""Whether an array shows anything."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FAINT = 4
"""Colours of 8 bits that differ by no more look the same. Gray may be a mask's numbers."""

_FEW, _MORE = 11, 1009


def ends_if_flat(array: NDArray[Any]) -> NDArray[Any] | None:
    """The least and greatest of each channel, which is the last axis, unless they lie apart.

    The ends of an array's pieces, joined, are flat just where the whole is.
    """
    values = array.reshape(-1, array.shape[-1])
    slack = _FAINT if array.shape[-1] >= 3 and array.dtype == np.uint8 else 0
    first, *others = values[:: len(values) // _FEW or 1, 0].tolist()
    if any(abs(value - first) > slack for value in others):  # Nearly always, this settles it.
        return None
    for some in (values[:: len(values) // _MORE or 1], values):
        ends = np.array([[channel.min(), channel.max()] for channel in some.T]).T
        if not ((ends[1] - ends[0] <= slack) if slack else (ends[0] == ends[1])).all():
            return None
    return ends
