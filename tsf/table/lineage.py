"""What a tensor records of where its values came from. `Column.lineage` holds it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tsf.table.snapshot import Column, Snapshot


def with_source(snapshot: Snapshot, source: Mapping[str, Any]) -> Snapshot:
    """Notes in each tensor where rows have come from. A computed tensor stays computed.

    `source` has a `kind`, and may have `source`, `commit`, `function` and `query`.
    """
    columns = {
        name: column if is_computed(column) else replace(column, lineage=source)
        for name, column in snapshot.columns.items()
    }
    return replace(snapshot, columns=columns)


def recipe(function: str, version: object, inputs: Iterable[Column]) -> dict[str, Any]:
    """What the lineage of a computed tensor has."""
    named = [{"id": column.id, "name": column.name} for column in inputs]
    return {"function": function, "version": version, "inputs": named}


def is_computed(column: Column) -> bool:
    """Here, or in the dataset that it was materialized from."""
    return "inputs" in (column.lineage or {})


def input_ids(column: Column) -> list[int]:
    """Of the tensors that it is computed from, if it is."""
    return [tensor["id"] for tensor in (column.lineage or {}).get("inputs", ())]


def is_computed_from(column: Column, others: Iterable[Column]) -> bool:
    return any(other.has_id(tensor_id) for other in others for tensor_id in input_ids(column))


def function_name(fn: object) -> str:
    """As `module.name`. A partial is named for its function, and an instance for its class."""
    while isinstance(fn, partial):
        fn = fn.func
    named: Any = fn if hasattr(fn, "__qualname__") else type(fn)
    return ".".join(filter(None, [getattr(named, "__module__", None), named.__qualname__]))
