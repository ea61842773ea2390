"""Whether an array shows anything."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FAINT = 4
"""Colours of 8 bits that differ by no more look the same. Gray may be a mask's numbers."""


def ends_if_flat(array: NDArray[Any]) -> NDArray[Any] | None:
    """The least and greatest of each channel, which is the last axis, unless they lie apart.

    The ends of an array's pieces, joined, are flat just where the whole is.
    """
    values = array.reshape(-1, array.shape[-1])
    is_colour = array.dtype == np.uint8 and array.shape[-1] >= 3
    ends = np.array([[channel.min(), channel.max()] for channel in values.T]).T
    are_flat = (ends[1] - ends[0] <= FAINT) if is_colour else (ends[0] == ends[1])
    return ends if are_flat.all() else None
