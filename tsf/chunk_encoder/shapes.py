"""What is known of many samples' shapes without listing them."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]

Shapes = NDArray[np.object_]
"""For each sample its `Shape`, or None where the sample is `None`."""

_NO_AXIS = -1


def shape_array(shapes: Sequence[Shape | None]) -> Shapes:
    return np.fromiter(shapes, object, len(shapes))


class Bounds(NamedTuple):
    """The least and greatest length of each axis; both are None while there is no sample."""

    least: Shape | None = None
    greatest: Shape | None = None
    has_none: bool = False

    @classmethod
    def of(cls, shapes: Iterable[Shape | None]) -> "Bounds":
        distinct = set(shapes)
        present = [shape for shape in distinct if shape is not None]
        if not present:
            return cls(has_none=None in distinct)
        axes = list(zip_longest(*present, fillvalue=_NO_AXIS))
        return cls(tuple(map(min, axes)), tuple(map(max, axes)), None in distinct)

    @classmethod
    def union(cls, parts: Iterable["Bounds"]) -> "Bounds":
        distinct = set(parts)
        corners = [shape for part in distinct for shape in (part.least, part.greatest)]
        return cls.of(corners)._replace(has_none=any(part.has_none for part in distinct))

    @classmethod
    def from_record(cls, record: list[Any]) -> "Bounds":
        least, greatest, has_none = record
        if least is None:
            return cls(has_none=has_none)
        return cls(tuple(least), tuple(greatest), has_none)

    @property
    def axes(self) -> tuple[int | None, ...]:
        """The length of each axis, or None where samples differ."""
        pairs = zip(self.least or (), self.greatest or (), strict=True)
        return tuple(least if least == greatest else None for least, greatest in pairs)

    @property
    def varied(self) -> bool:
        """Whether the samples cannot be stacked."""
        return self.has_none or self.least != self.greatest
