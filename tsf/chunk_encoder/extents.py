"""Looks cells up in their chunks' indexes."""

from typing import NamedTuple

import numpy as np

from tsf.chunk_encoder.cell_map import Places
from tsf.chunk_encoder.linked_file import LinkedFile
from tsf.chunk_encoder.links import Links
from tsf.chunk_encoder.open_chunk import holds_links
from tsf.chunk_encoder.ranges import ReadRange, read_range
from tsf.chunk_encoder.reader import Contents, Reader
from tsf.chunk_encoder.records import Ints
from tsf.chunk_encoder.shapes import Shapes, shape_array


class Extents(NamedTuple):
    """For each of some cells, its range in its chunk's stream and its shape."""

    chunks: list[tuple[Contents, Ints]]
    """Each chunk, and which cells lie in it, in order of slot."""
    starts: Ints
    stops: Ints
    shapes: Shapes

    @classmethod
    def of(cls, reader: Reader, places: Places, read: ReadRange) -> "Extents":
        groups = list(places.by_chunk())
        all_contents = reader.all_contents([chunk for chunk, _ in groups], read)
        chunks = list(zip(all_contents, (which for _, which in groups), strict=True))
        starts, stops = np.zeros((2, len(places.slots)), np.int64)
        shapes: Shapes = np.empty(len(places.slots), object)
        for contents, which in chunks:
            starts[which], stops[which], shapes[which] = contents.extents(places.slots[which])
        return cls(chunks, starts, stops, shapes)


def linked_files(reader: Reader, places: Places) -> list[LinkedFile | None]:
    """None for each cell that is no link. No link is followed."""
    files: list[LinkedFile | None] = [None] * len(places.slots)
    groups = [(chunk, which) for chunk, which in places.by_chunk() if holds_links(chunk)]
    all_contents = reader.all_contents([chunk for chunk, _ in groups], read_range)
    for (_, which), contents in zip(groups, all_contents, strict=True):
        assert isinstance(contents, Links)
        for cell, slot in zip(which.tolist(), places.slots[which].tolist(), strict=True):
            files[cell] = contents.files[slot]
    return files


def read_shapes(reader: Reader, places: Places) -> Shapes:
    """Reads no sample, and no index of a chunk whose samples all have one shape."""
    shapes: Shapes = np.empty(len(places.slots), object)
    varied = []
    for chunk, which in places.by_chunk():
        bounds = reader.current(chunk).bounds
        if bounds.varied:
            varied.append((chunk, which))
        else:
            shapes[which] = shape_array([bounds.least])
    all_contents = reader.all_contents([chunk for chunk, _ in varied], read_range)
    for (_, which), contents in zip(varied, all_contents, strict=True):
        shapes[which] = contents.extents(places.slots[which])[2]
    return shapes
