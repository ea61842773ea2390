"""What a loader streams: rows by position, whether stored, packed or mixed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from tsf.chunk_encoder.chunk import overhang_bytes
from tsf.chunk_encoder.fetch import Fetch
from tsf.chunk_encoder.ranges import ReadRange
from tsf.chunk_encoder.reader import Reader
from tsf.chunk_encoder.records import Ints, checksum
from tsf.chunk_encoder.shapes import Bounds, Shape, Shapes
from tsf.errors import CorruptionError, UnsupportedError
from tsf.htypes.htype import Htype
from tsf.table.cell import Cell
from tsf.table.selection import Selection


class Reads(Protocol):
    """See `Fetch`."""

    nbytes: int
    starts: Ints
    stops: Ints
    shapes: Shapes
    needs: Ints

    def __len__(self) -> int: ...

    def run(self, number: int, buffer: memoryview, read: ReadRange, direct: bool) -> None: ...


class TensorFacts(NamedTuple):
    htype: Htype
    mean_bytes: float
    largest: Shape
    """No sample is longer than this on any axis."""
    overhang_bytes: float
    """About how much of other rows is read along with a stretch of rows, in its end blocks."""


class Origin(NamedTuple):
    """Where a row comes from, as errors name it."""

    dataset: str
    row: int


class Feed(ABC):
    names: Sequence[str]
    remote: bool

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def sizes(self) -> Sequence[int]:
        """The rows of each source. Positions run through one source after another."""
        return [len(self)]

    @property
    def quotas(self) -> Sequence[int]:
        """How many rows an epoch takes from each source."""
        return self.sizes

    @abstractmethod
    def identity(self) -> str:
        """The same for the same rows of the same data, wherever that is stored."""

    @abstractmethod
    def commit(self) -> object:
        """The commit id, or a list of them for a mix."""

    @abstractmethod
    def facts(self, name: str) -> TensorFacts: ...

    @abstractmethod
    def variety(self, name: str) -> Bounds:
        """Right about whether all rows have one shape and none is `None`; perhaps no more."""

    @abstractmethod
    def has_none(self, name: str) -> bool: ...

    @abstractmethod
    def plan(self, name: str, positions: Ints, read: ReadRange, kinds: Ints | None) -> Reads: ...

    @abstractmethod
    def sample(self, name: str, position: int) -> tuple[bytes, Shape | None]:
        """One cell, the slow way, which tells exactly what is damaged."""

    @abstractmethod
    def origin(self, position: int) -> Origin: ...

    @abstractmethod
    def readers(self) -> Sequence[Reader]:
        """Of the datasets that the rows come from."""

    def cell(self, name: str, position: int) -> Cell:
        raise UnsupportedError("This decode op needs a dataset, a view or a mix of them.")

    def selection(self) -> Selection:
        raise UnsupportedError("This sampler needs a dataset or a view.")


class StoredRows(Feed):
    def __init__(self, selection: Selection) -> None:
        self._selection, self._snapshot = selection, selection.snapshot
        self.names = list(self._snapshot.columns)
        reader = self._snapshot.reader
        self.remote = reader.store.remote or reader.link_places.remote

    def __len__(self) -> int:
        return len(self._selection)

    def identity(self) -> str:
        positions = self._selection.positions
        steps = np.diff(positions[:3] if isinstance(positions, range) else positions)
        if (steps == steps[:1]).all():  # A range, however it was given.
            which = ":".join(str(int(number)) for number in (*positions[:1], *steps[:1]))
        else:
            which = f"{checksum(np.ascontiguousarray(positions).data):016x}"
        return f"{len(self)} rows ({which}) of snapshot {self._snapshot.id}"

    def commit(self) -> str | None:
        return self._snapshot.commit_id

    def facts(self, name: str) -> TensorFacts:
        column = self._snapshot.column(name)
        root = column.cells.root
        largest = root.bounds.greatest if root else None
        overhang = overhang_bytes(column.mean_bytes, column.htype.chunk_compression)
        return TensorFacts(column.htype, column.mean_bytes, largest or (), overhang)

    def variety(self, name: str) -> Bounds:
        column = self._snapshot.column(name)
        with suppress(CorruptionError):  # It is for the batches that hold those rows to fail.
            return self._selection.bounds(column, enough=lambda seen: seen.varied)
        return Bounds(has_none=True)

    def has_none(self, name: str) -> bool:
        with suppress(CorruptionError):
            return self._selection.has_none(self._snapshot.column(name))
        return True

    def plan(self, name: str, positions: Ints, read: ReadRange, kinds: Ints | None) -> Reads:
        return Fetch(self._selection[positions].extents(self._snapshot.column(name), read), kinds)

    def sample(self, name: str, position: int) -> tuple[bytes, Shape | None]:
        cell = self.cell(name, position)
        return cell.stored_bytes() or b"", cell.shape()

    def readers(self) -> Sequence[Reader]:
        return [self._snapshot.reader]

    def cell(self, name: str, position: int) -> Cell:
        return self._selection.cell(self._snapshot.column(name), position)

    def origin(self, position: int) -> Origin:
        return Origin(self._snapshot.url, int(self._selection.positions[position]))

    def selection(self) -> Selection:
        return self._selection
