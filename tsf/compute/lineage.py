"""What filled a tensor, and how far it has fallen behind its inputs."""

from dataclasses import dataclass, replace
from typing import Literal

from tsf.chunk_encoder.cell_map import CellMap
from tsf.chunk_encoder.id_set import IdSet
from tsf.compute import receipts
from tsf.errors import located
from tsf.table.lineage import is_computed
from tsf.table.snapshot import Column, Snapshot


@dataclass(frozen=True)
class Lineage:
    """What last filled a tensor. `kind` is None if it was only ever written directly."""

    tensor: str
    kind: Literal["compute", "ingest", "import", "materialize"] | None = None
    function: str | None = None
    version: str | int | None = None
    inputs: tuple[str, ...] = ()
    """By the names that they have now."""
    source: str | None = None
    """What was imported, the dataset that was materialized, or the job that ingested."""
    query: str | None = None
    commit: str | None = None
    """The commit at which the inputs, or the source, were read."""
    stale: int = 0
    """How many rows `compute` would do now."""
    stale_upstream: int = 0
    """How many more will be stale once the computed tensors that it draws on are up to date."""

    def __str__(self) -> str:
        if self.kind is None:
            return f"{self.tensor}: written directly"
        parts = {
            "by": self.function,
            "version": None if self.version is None else repr(self.version),
            "in the job" if self.kind == "ingest" else "from": ", ".join(self.inputs)
            or self.source,
            "at": self.commit and self.commit[:8],
            "with": self.query,
        }
        known = " ".join(f"{word} {part}" for word, part in parts.items() if part)
        text = f"{self.tensor}: {self.kind.removesuffix('e')}ed {known}"
        if self.kind == "compute":
            text += "; 1 stale row" if self.stale == 1 else f"; {self.stale:,} stale rows"
        if self.stale_upstream:
            text += f", and {self.stale_upstream:,} more upstream"
        return text


def lineage_of(snapshot: Snapshot, name: str) -> Lineage:
    column = snapshot.column(name)
    record = column.lineage or {}
    told = ("kind", "function", "version", "source", "query", "commit")
    lineage = Lineage(name, **{key: record[key] for key in told if key in record})
    if not is_computed(column):
        return lineage
    with located(dataset=snapshot.url, tensor=name):
        stale, upstream = _stale(snapshot, column), IdSet()
        for earlier in _computed_before(snapshot, column):
            upstream |= _stale(snapshot, earlier)
    names = tuple(tensor.name for tensor in _inputs(snapshot, column))
    return replace(lineage, inputs=names, stale=len(stale), stale_upstream=len(upstream - stale))


def _stale(snapshot: Snapshot, column: Column) -> IdSet:
    assert column.lineage is not None
    inputs, version = _inputs(snapshot, column), column.lineage["version"]
    return receipts.due(snapshot, column.receipts, inputs, version).id_set()


def _inputs(snapshot: Snapshot, column: Column) -> list[Column]:
    """One that was deleted gives way to any that has taken its name, or else has no cells."""
    found = []
    for tensor in (column.lineage or {})["inputs"]:
        gone = Column(tensor["id"], tensor["name"], column.htype, {}, CellMap(snapshot.reader))
        found.append(snapshot.counterpart(gone) or snapshot.columns.get(gone.name, gone))
    return found


def _computed_before(snapshot: Snapshot, column: Column) -> list[Column]:
    """Its computed inputs, theirs, and so on, each once."""
    found = [column]
    for later in found:
        for tensor in filter(is_computed, _inputs(snapshot, later)):
            if all(tensor.id != seen.id for seen in found):
                found.append(tensor)
    return found[1:]
