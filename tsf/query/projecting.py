"""Makes a view of what DuckDB answers: which rows, and what each selected item becomes."""

from dataclasses import replace
from typing import Any

from tsf.htypes.generic import Generic
from tsf.htypes.htype import Htype
from tsf.htypes.json import Json
from tsf.htypes.text import Text
from tsf.query import arrows
from tsf.query.batches import Lazy, picked
from tsf.query.formulas import Formula, Index, Stored, UserCall
from tsf.query.kinds import Kind
from tsf.query.mistakes import mistake
from tsf.query.outputs import distinct_names
from tsf.query.results import Result
from tsf.query.scopes import Field
from tsf.query.terms import Term
from tsf.table.projection import Computed, Given, Joined, Kept, project
from tsf.table.selection import Selection

_USE_SQL = "Use sql(), which returns a table."


class Viewing:
    """DuckDB gives the rows' numbers, and only the values that a view cannot work out itself."""

    def __init__(self, result: Result) -> None:
        if (slot := result.viewed_slot) is None:
            raise mistake(
                "query() returns rows of ds, and these are not such rows: they are grouped, "
                f"combined by value, or from other tables. {_USE_SQL}"
            )
        self._plan, self._slot = result.plan, slot
        self._number = result.expose(result.plan.slots[slot].term)
        names = distinct_names([Field(self._name(f, result), f.term) for f in result.fields])
        self._items = {
            name: (term, result.expose(self._carrier(term)))
            for name, (_, term) in zip(names, result.fields, strict=True)
        }

    def selection(self, answer: Any) -> Selection:
        rows, numbers = self._plan.dataset, answer[self._number]
        if numbers.null_count:
            raise mistake(f"Some rows of this join have no row of ds. {_USE_SQL}")
        chosen = picked(rows, numbers.to_numpy())
        outputs = {
            name: self._output(term, answer[own]) for name, (term, own) in self._items.items()
        }
        kept = [name for name, x in outputs.items() if isinstance(x, Kept) and x.name == name]
        is_whole = kept == list(outputs) == list(rows.snapshot.columns)
        return chosen if is_whole else project(chosen, outputs)

    def _name(self, field: Field, result: Result) -> str:
        """A crop with no alias keeps its tensor's name, if that is free."""
        formula = field.term.formula
        if isinstance(formula, Index) and field.name == self._plan.describe(formula):
            subject, taken = formula.operands[0], dict(result.fields)
            if isinstance(subject, Stored) and formula.kind.ndim and subject.name not in taken:
                return subject.name
        return field.name

    def _is_lazy(self, formula: Formula) -> bool:
        """Plain SQL on numbers is done at once."""
        is_ours = any(part.kind.ndim or isinstance(part, UserCall) for part in formula.walk())
        return formula.slots == [self._slot] and is_ours

    def _carrier(self, term: Term) -> Term:
        formula = term.formula
        if formula is not None and (isinstance(formula, Stored) or self._is_lazy(formula)):
            return self._plan.slots[formula.slots[0]].term
        return term

    def _output(self, term: Term, found: Any) -> Kept | Given | Computed | Joined:
        formula = term.formula
        if isinstance(formula, Stored) and formula.slot == self._slot:
            return Kept(formula.name)
        if isinstance(formula, Stored):
            source = self._plan.sources(formula)[formula.slot]
            return Joined(source, formula.name, found.fill_null(-1).to_numpy())
        if formula is not None and self._is_lazy(formula):
            lazy = Lazy(formula, self._plan.text)
            inputs = dict.fromkeys(x.name for x in formula.walk() if isinstance(x, Stored))
            shapes = lazy.shapes if formula.steady else None
            htype, dtype = _htype(formula.kind), formula.kind.dtype
            if htype is None and dtype is not None:
                htype = Generic.declare().admitting(dtype)
            return Computed(tuple(inputs), lazy.values, shapes, htype)
        values = arrows.to_values(arrows.plain(found).combine_chunks(), term.kind)
        return Given(values, _htype(term.kind))


def _htype(kind: Kind) -> Htype | None:
    """Where the values would not tell it."""
    if kind.labels:
        return replace(kind.labels, shape=None)
    if kind.is_json or (kind.is_text and not kind.ndim):
        return Json.declare() if kind.is_json else Text.declare()
    return None
