"""Puts samples of different shapes into one array."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsf.chunk_encoder.cells import Cells
from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.shapes import Shape
from tsf.errors import ShapeError

Padded = tuple[NDArray[Any], Ints]
"""The array, and each sample's true shape. A `None` is all padding, with a shape of zeros."""


def pad_arrays(samples: Sequence[NDArray[Any] | None], fill: NDArray[Any], axes: int) -> Padded:
    """`fill` is a scalar of the result's dtype; `axes` is the most that a sample can have."""
    shapes = _matrix([None if sample is None else sample.shape for sample in samples], axes)
    padded = _filled(shapes, fill)
    _place(samples, padded)
    return padded, shapes


def pad_cells(cells: Cells, fill: NDArray[Any], axes: int) -> Padded:
    """The same, straight from the bytes of plain arrays."""
    if axes == 1:
        shapes = ((cells.stops - cells.starts) // fill.itemsize)[:, None]
    else:
        shapes = _matrix(cells.shapes.tolist(), axes)
    padded = _filled(shapes, fill)
    if shapes.shape[1] > 1 and (shapes[:, 1:] != padded.shape[2:]).any():
        views = (
            None if shape is None else np.frombuffer(data, fill.dtype).reshape(shape)
            for data, shape in cells.samples()
        )
        _place(views, padded)
    elif padded.size:  # Only the first axis is ragged, so each sample starts its row unbroken.
        source, target = cells.buffer.data, padded.reshape(-1).view(np.uint8).data
        rows = range(0, len(target), math.prod(padded.shape[1:]) * fill.itemsize)
        for row, start, stop in zip(rows, cells.starts.tolist(), cells.stops.tolist(), strict=True):
            target[row : row + stop - start] = source[start:stop]
    return padded, shapes


def _matrix(shapes: list[Shape | None], axes: int) -> Ints:
    shapes = [None if shape == (0,) else shape for shape in shapes]  # `[]` fits any axes.
    counts = {len(shape) for shape in shapes if shape is not None}
    if len(counts) > 1:
        raise ShapeError(f"Pad needs one number of axes, but the samples have {sorted(counts)}.")
    axes = counts.pop() if counts else axes
    zeros = (0,) * axes
    lengths = chain.from_iterable([shape or zeros for shape in shapes])
    return np.fromiter(lengths, np.int64, len(shapes) * axes).reshape(len(shapes), axes)


def _filled(shapes: Ints, fill: NDArray[Any]) -> NDArray[Any]:
    return np.full((len(shapes), *shapes.max(axis=0).tolist()), fill)


def _place(samples: Iterable[NDArray[Any] | None], padded: NDArray[Any]) -> None:
    for row, sample in enumerate(samples):
        if sample is not None and sample.size:
            padded[row, ...][tuple(map(slice, sample.shape))] = sample
