"""Reads one cell, or a crop of it, without the fixed costs of a batch."""

import math
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from tsf.chunk_encoder.reader import Contents
from tsf.chunk_encoder.shapes import Shape
from tsf.errors import Error
from tsf.table.positions import is_one_row
from tsf.table.snapshot import Column, Snapshot

Crop = tuple[Any, ...]
"""A NumPy index into one sample."""


class _Extent(NamedTuple):
    contents: Contents
    start: int
    stop: int
    shape: Shape


class Cell(NamedTuple):
    snapshot: Snapshot
    column: Column
    position: int

    def locate(self, error: Error) -> Error:
        return error.at(dataset=self.snapshot.url, tensor=self.column.name, row=self.position)

    def shape(self) -> Shape | None:
        extent = self._extent()
        return None if extent is None else extent.shape

    def stored_bytes(self) -> bytes | None:
        extent = self._extent()
        return None if extent is None else bytes(self._read(extent))

    def value(self, crop: Crop = ()) -> Any:
        htype, extent = self.column.htype, self._extent()
        if crop and not htype.holds_arrays:
            raise IndexError(f"The {htype.name} tensor {self.column.name!r} has no axes to crop.")
        if extent is None:
            return None
        if crop and htype.plain:
            extent, crop = _narrow(extent, crop, htype.dtype.itemsize)
        try:
            value = htype.decode(self._read(extent), extent.shape)
        except Error as error:
            self.locate(error)
            raise
        return value[crop].copy() if crop else value

    def _extent(self) -> _Extent | None:
        try:
            place = self.column.cells.place_of(self.snapshot.rows.id_at(self.position))
            if place is None:
                return None
            contents = self.snapshot.reader.contents(place[0])
        except Error as error:
            self.locate(error)
            raise
        start, stop, shape = contents.extents(place[1])
        return None if shape is None else _Extent(contents, int(start), int(stop), shape)

    def _read(self, extent: _Extent) -> memoryview:
        try:
            return self.snapshot.reader.read(extent.contents, extent.start, extent.stop)
        except Error as error:
            self.locate(error)
            raise


def cropped_shape(shape: Shape, crop: Crop) -> Shape:
    """Raises the `IndexError` that NumPy would, if the crop does not fit."""
    return tuple(np.broadcast_to(False, shape)[crop].shape)


def _narrow(extent: _Extent, crop: Crop, itemsize: int) -> tuple[_Extent, Crop]:
    """The least stretch of a plain array that holds the crop, and the crop within that."""
    if not all(is_one_row(index) or isinstance(index, slice | EllipsisType) for index in crop):
        return extent, crop
    cropped_shape(extent.shape, crop)
    start, shape = extent.start, extent.shape
    while crop and is_one_row(crop[0]):
        start += int(crop[0]) % shape[0] * math.prod(shape[1:]) * itemsize
        shape, crop = shape[1:], crop[1:]
    if crop and isinstance(crop[0], slice):
        picked = range(shape[0])[crop[0]]
        first, last = sorted((picked[0], picked[-1])) if picked else (0, -1)
        start += first * math.prod(shape[1:]) * itemsize
        shape, crop = (last + 1 - first, *shape[1:]), (slice(None, None, picked.step), *crop[1:])
    return _Extent(extent.contents, start, start + math.prod(shape) * itemsize, shape), crop
