"""Calls of tsf's own functions, and of those that users registered."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tsf.htypes.bbox import BBox
from tsf.query import coercions, operations
from tsf.query.formulas import UserCall
from tsf.query.functions import BUILT_IN, REGISTERED
from tsf.query.mistakes import Span, mistake
from tsf.query.plans import Plan
from tsf.query.terms import Term, written


def call(
    plan: Plan, name: str, terms: list[Term], named: Mapping[str, Term], span: Span | None
) -> Term:
    function = BUILT_IN.get(name)
    options: dict[str, Any] = {}
    if function and function.reduces and len(terms) + len(named) == 2:
        options["axis"] = _axis(named["axis"] if "axis" in named else terms[-1])
        terms = terms[:1]
    if unknown := named.keys() - options.keys():
        raise mistake(f"{name} has no option {min(unknown)!r}.", span)
    if name in REGISTERED:
        return _user_call(plan, name, terms, span)
    if len(terms) != (arity := function.arity if function else 1):
        raise mistake(f"{name} takes {('one argument', 'two arguments')[arity - 1]}.", span)
    if name == "shape":
        return operations.shape_of(plan, terms[0], span)
    if function is None:
        return coercions.class_names(plan, terms[0])
    if name == "contains":
        if terms[0].kind.dtype is None:
            return _contains_in_sql(*terms)
        terms = list(coercions.comparable(plan, *terms))
    if name in ("area", "iou"):
        options["formats"] = _box_formats(terms, span)
    return operations.call(plan, function, terms, span, **options)


def _axis(term: Term) -> int | tuple[int, ...]:
    axis = np.asarray(term.value)
    if axis.dtype.kind not in "iu" or axis.ndim > 1:
        raise mistake("An axis is a constant whole number, or a list of them.", term.span)
    return tuple(axis.tolist()) if axis.ndim else int(axis)


def _user_call(plan: Plan, name: str, terms: list[Term], span: Span | None) -> Term:
    registered, operands = REGISTERED[name], tuple(map(plan.formula_of, terms))
    formula = UserCall(kind=registered.kind, operands=operands, span=span, registered=registered)
    return plan.term_of(formula)


def _contains_in_sql(whole: Term, part: Term) -> Term:
    if not whole.kind.is_json:
        return written("contains({0}, {1})", whole, coercions.as_text(part))
    template = """CASE json_type({0}) WHEN 'VARCHAR' THEN contains({2}, CAST({1} AS VARCHAR))
        WHEN 'OBJECT' THEN contains(json_keys({0}), CAST({1} AS VARCHAR))
        ELSE json_contains({0}, to_json({1})) END"""
    return written(template, whole, part, coercions.as_text(whole))


def _box_formats(terms: list[Term], span: Span | None) -> tuple[str, ...]:
    """Plain numbers are taken to be in the format of the other boxes, or else `ltwh`."""
    htypes = [term.kind.htype for term in terms]
    if len({htype.box_unit for htype in htypes if isinstance(htype, BBox)}) > 1:
        raise mistake("These boxes have different units. Scale one of them.", span)
    formats = list(map(_box_format, terms))
    other = next(filter(None, formats), "ltwh")
    return tuple(own or other for own in formats)


def _box_format(term: Term) -> str | None:
    """Boxes that are scaled or moved stay in their format."""
    kinds = [term.kind, *(part.kind for part in (term.formula.walk() if term.formula else []))]
    return next((kind.htype.box_format for kind in kinds if isinstance(kind.htype, BBox)), None)
