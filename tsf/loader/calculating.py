"""A view's calculated tensors: their inputs are fetched ahead, and each batch works out its own."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tsf.chunk_encoder.cells import Cells
from tsf.errors import CorruptionError, DecodeError, Error
from tsf.loader.feed import Feed, cells_of

if TYPE_CHECKING:
    from tsf.loader.window import Window

_LIGHT_BYTES = 16 << 10


def is_costly(feed: Feed, name: str) -> bool:
    """Whether the tensor is calculated, and from enough to be worth spreading over threads."""
    if (inputs := feed.inputs(name)) is None:
        return False
    facts = list(map(feed.facts, [name, *inputs]))
    return not inputs or any(not f.htype.plain or f.mean_bytes > _LIGHT_BYTES for f in facts)


def calculated_cells(window: "Window", name: str, rows: slice, errors: dict[int, Error]) -> Cells:
    """A row whose input is damaged is `None`, and is entered in `errors`."""
    feed, positions = window.feed, window.positions[rows]
    inputs = {key: window.cells(key, rows, errors) for key in feed.inputs(name) or ()}
    with suppress(Error):  # One by one, the rows tell which of them it was.
        return feed.calculate(name, positions, inputs)
    samples = []
    for row in range(len(positions)):
        own = {key: cells.take(np.array([row])) for key, cells in inputs.items()}
        try:
            samples.append(next(feed.calculate(name, positions[[row]], own).samples()))
        except (CorruptionError, DecodeError) as error:
            errors.setdefault(rows.start + row, error)
            samples.append((memoryview(b""), None))
    return cells_of(samples)
