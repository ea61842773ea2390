"""UNION, INTERSECT and EXCEPT, and what makes two rows the same."""

from functools import partial
from typing import Any

import numpy as np
import xxhash
from sqlglot import exp

from tsf.query import coercions
from tsf.query.formulas import Formula, Stored, UserCall
from tsf.query.functions import Registered
from tsf.query.kinds import Kind
from tsf.query.mistakes import mistake
from tsf.query.parsing import span_of
from tsf.query.plans import Plan
from tsf.query.results import Result
from tsf.query.scopes import Field, Key, Relation, matching
from tsf.query.terms import Term, column, subquery_named, written


def combined(plan: Plan, node: exp.SetOperation, left: Result, right: Result) -> Relation:
    name = plan.name_for("combined")
    if node.args.get("by_name"):
        _line_up(plan, left, right)
    if formulas := _of_same_rows(plan, node, left, right):
        slots = [
            formula.slots[0] for formula in (formulas[0], right.fields[0].term.formula) if formula
        ]
        row, _ = (
            side.expose(plan.slots[n].term) for side, n in zip((left, right), slots, strict=True)
        )
        number = Term(partial(column, row, name), Kind.of_sql("BIGINT"))
        slot = plan.add_slot(number, plan.slots[slots[0]].scan)
        terms = [plan.term_of(formula.moved(slot)) for formula in formulas]
        fields = list(map(Field, (name for name, _ in left.fields), terms))
        subquery = subquery_named(name, _written(node, left, right))
        return Relation(subquery, fields, [], [slot], [Key(number)], unique=True)
    kinds = _united(plan, node, left, right)
    subquery = subquery_named(name, operation(node, left, right))
    fields = [
        Field(own, Term(partial(column, left.expose(term), name), kind))
        for (own, term), kind in zip(left.fields, kinds, strict=True)
    ]
    return Relation(subquery, fields)


def operation(node: exp.SetOperation, left: Result, right: Result) -> exp.SetOperation:
    """By the values of all the columns."""
    _check_widths(node, left, right)
    left.expose_all()
    right.expose_all()
    return _written(node, left, right)


def _written(node: exp.SetOperation, left: Result, right: Result) -> exp.SetOperation:
    sides = [exp.Subquery(this=side.node) for side in (left, right)]
    return type(node)(this=sides[0], expression=sides[1], distinct=node.args.get("distinct"))


def _check_widths(node: exp.Expr, left: Result, right: Result) -> None:
    if len(left.fields) != len(right.fields):
        counts = f"{len(left.fields)} and {len(right.fields)}"
        raise mistake(f"The sides of {node.key.upper()} have {counts} columns.", span_of(node))


def _line_up(plan: Plan, left: Result, right: Result) -> None:
    names = [n for n, _ in left.fields] + [
        n for n, _ in right.fields if not matching(n, left.fields)
    ]
    for side in (left, right):
        side.fields = [
            Field(n, (matching(n, side.fields) or [plan.constant(None)])[0]) for n in names
        ]


def _united(plan: Plan, node: exp.Expr, left: Result, right: Result) -> list[Kind]:
    """Each column's kind."""
    _check_widths(node, left, right)
    kinds = []
    for ours, theirs in zip(left.fields, right.fields, strict=True):
        a, b = ours.term.kind, theirs.term.kind
        if a.labels and b.labels and a.labels.disagrees_with(b.labels):
            raise mistake(f"The classes of {ours.name!r} differ. Select class_name({ours.name}).")
        typed = (Term(exp.Null, kind) for kind in (a, b))
        kinds.append(
            a if a == b and a.htype == b.htype else written("coalesce({0}, {1})", *typed).kind
        )
    return kinds


def _of_same_rows(plan: Plan, node: exp.Expr, left: Result, right: Result) -> list[Formula]:
    """The left side's formulas, if both sides are just rows of the dataset, as a view's are."""
    sides = [[term.formula for _, term in side.fields] for side in (left, right)]
    for side, formulas in zip((left, right), sides, strict=True):
        slots = {tuple(formula.slots) if formula else () for formula in formulas}
        if not plan.for_view or len(slots) != 1 or len(own := slots.pop()) != 1:
            return []
        scan = plan.slots[own[0]].scan
        if (
            own[0] not in side.rows
            or scan is None
            or scan.rows is not plan.dataset
            or side.is_begun
        ):
            return []
    ours, theirs = ([formula.moved(0) for formula in formulas if formula] for formulas in sides)
    names = {formula.name for formula in ours if isinstance(formula, Stored)}
    keeps_all = isinstance(node, exp.Union) and not node.args.get("distinct")
    fits = ours == theirs and (keeps_all or names == plan.dataset.snapshot.columns.keys())
    return [formula for formula in sides[0] if formula and fits]


def identity(plan: Plan, term: Term) -> Term:
    """Equal where the term is, but small."""
    if term.formula is None or not term.formula.slots or not term.kind.is_array:
        return term
    return plan.term_of(UserCall(kind=_DIGEST.kind, operands=(term.formula,), registered=_DIGEST))


def _digest(value: Any) -> str:
    return f"{value.shape} {xxhash.xxh3_128_hexdigest(np.ascontiguousarray(value).tobytes())}"


_DIGEST = Registered("digest", _digest, coercions.TEXT)
