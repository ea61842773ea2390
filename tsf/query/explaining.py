"""What a statement would read, and a first look at its answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tsf.query.coercions import class_names
from tsf.query.formulas import Formula, Stored
from tsf.query.operations import shape_of
from tsf.query.plans import Plan
from tsf.query.running import planned, table_of
from tsf.query.scopes import Field
from tsf.query.terms import written
from tsf.table.selection import Selection


@dataclass(frozen=True)
class Read:
    table: str
    tensor: str
    reads: Literal["shapes", "samples"]
    of: Literal["every row", "rows that get that far"]
    most_bytes: int
    """About how many, before any chunk compression."""


def explain(rows: Selection, text: str, bindings: Mapping[str, Any]) -> list[Read]:
    """For `table`. It reads no sample."""
    with planned(rows, text, bindings, for_view=False) as result:
        result.expose_all()
    plan = result.plan
    scanned = [formula for scan in plan.scans for formula in scan.columns]
    reads = [read for formula in scanned for read in _reads(plan, formula, not plan.may_stop)]
    reads += [read for formula in plan.functions for read in _reads(plan, formula, False)]
    return list(dict.fromkeys(reads))


def _reads(plan: Plan, formula: Formula, is_whole: bool) -> list[Read]:
    sampled, reads = set(formula.sampled()), []
    for leaf in formula.walk():
        if isinstance(leaf, Stored) and (scan := plan.slots[leaf.slot].scan) is not None:
            nbytes = len(scan) * scan.rows.snapshot.columns[leaf.name].mean_bytes
            reads.append(
                Read(
                    table=plan.names[scan.name],
                    tensor=leaf.name,
                    reads="samples" if leaf in sampled else "shapes",
                    of="every row" if is_whole else "rows that get that far",
                    most_bytes=round(nbytes) if leaf in sampled else 0,
                )
            )
    return reads


def preview(rows: Selection, text: str, bindings: Mapping[str, Any], most: int) -> Any:
    """Up to `most` rows unless it has a LIMIT, with classes' names, and large arrays' shapes."""
    with planned(rows, text, bindings, for_view=False, most=most) as result:
        plan = result.plan
        for number, (name, term) in enumerate(result.fields):
            formula, kind = term.formula if result.rows else None, term.kind
            if kind.labels and kind.labels.class_names and kind.ndim < 2 and not kind.blank:
                result.fields[number] = Field(name, class_names(plan, term))
            elif formula and (not kind.type or (kind.ndim and plan.is_heavy(formula))):
                shape = shape_of(plan, term, None)
                result.fields[number] = Field(name, written("'shape ' || {0}::VARCHAR", shape))
        return table_of(result)
