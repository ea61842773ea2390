"""Runs a statement, for the rows that it selects or for a table."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa
from sqlglot import exp

from tsf.errors import QueryError
from tsf.htypes.json import Json
from tsf.query import arrows, engine
from tsf.query.batches import Lazy, for_inputs, picked
from tsf.query.formulas import Formula, Index, Stored, UserCall
from tsf.query.mistakes import mistake, pointing
from tsf.query.outputs import distinct_names
from tsf.query.parsing import parse
from tsf.query.plans import Plan
from tsf.query.results import Result
from tsf.query.statements import Statements
from tsf.query.tables import DATASET
from tsf.query.terms import Term, text_of
from tsf.table.projection import Computed, Given, Kept, project
from tsf.table.selection import Selection

_USE_SQL = "Use sql(), which returns a table."


def select(rows: Selection, text: str, bindings: Mapping[str, Any]) -> Selection:
    with planned(rows, text, bindings, for_view=True) as result:
        plan, slot = result.plan, viewed_slot(result)
        number = result.expose(plan.slots[slot].term)
        fields = list(
            zip(distinct_names(result.fields), (x for _, x in result.fields), strict=True)
        )
        carried = {name: result.expose(carrier(result, slot, term)) for name, term in fields}
        found = execute(result)
        if found[number].null_count:
            raise mistake(f"Some rows of this join have no row of {DATASET}. {_USE_SQL}")
        chosen = picked(rows, found[number].to_numpy())
        outputs = {name: _output(plan, slot, term, found[carried[name]]) for name, term in fields}
        whole = [(name, Kept(name)) for name in rows.snapshot.columns]
        is_whole = all(type(x) is Kept for x in outputs.values()) and list(outputs.items()) == whole
        return (chosen if is_whole else project(chosen, outputs)).asked(text, bindings)


def table(rows: Selection, text: str, bindings: Mapping[str, Any]) -> Any:
    with planned(rows, text, bindings, for_view=False) as result:
        return table_of(result)


def table_of(result: Result) -> Any:
    own = [result.expose(term, name) for name, term in result.fields]
    found, columns = execute(result), []
    for name, (_, term) in zip(own, result.fields, strict=True):
        is_part = term.known and term.known.is_json and not isinstance(term.formula, Stored)
        columns.append((arrows.of_json if is_part else arrows.plain)(found[name]))
    return pa.table(columns, names=distinct_names(result.fields))


@contextmanager
def planned(
    rows: Selection, text: str, bindings: Mapping[str, Any], *, for_view: bool
) -> Iterator[Result]:
    """Any `QueryError` from the block points into the text."""
    if not isinstance(text, str):
        raise QueryError(f"A statement is a str, not a {type(text).__name__}.")
    with pointing(text=text):
        if DATASET in bindings:
            raise mistake(f"{DATASET!r} is the dataset's own name. Bind this one to another.")
        try:
            tree = parse(text, bindings, rows.snapshot.columns)
            yield Statements(Plan(text, rows, bindings, for_view)).query(tree, top=True)
        except RecursionError:
            raise mistake("The statement is nested too deeply.") from None


def execute(result: Result) -> Any:
    plan = result.plan
    used = {node.name for node in result.node.find_all(exp.Placeholder)}
    parameters = {name: value for name, value in plan.parameters.items() if name in used}
    try:
        with engine.session(serial=plan.serial or plan.seed is not None) as session:
            for scan in plan.scans:
                session.add_scan(scan, may_stop=plan.may_stop)
            for name, bound in plan.tables.items():
                session.add_table(name, bound)
            for formula, name in plan.functions.items():
                fields = (f"s{slot} {term.kind.sql}" for slot, term in plan.inputs(formula).items())
                gives = "VARCHAR" if formula.kind.is_json else formula.kind.sql
                session.add_function(
                    name, partial(_call, plan, formula), f"STRUCT({', '.join(fields)})", gives
                )
            return session.run(text_of(result.node), parameters, plan.seed)
    except duckdb.Error as error:
        raise _from_duckdb(plan, error) from None


def _call(plan: Plan, formula: Formula, struct: Any) -> Any:
    return for_inputs(formula, plan.sources(formula), struct.combine_chunks().flatten())


def _from_duckdb(plan: Plan, error: Exception) -> QueryError:
    """In the user's own names, and pointing at the first thing that it quotes."""
    message = re.sub(r"^[\w ]+ Error: ", "", re.split(r"\n\s*(?:LINE|Candidate)", str(error))[0])
    message = re.sub(r'"?\w*#\d+"?\.(?="?\w*#\d)', "", message)
    message = re.sub(r"\w*#\d+", lambda found: plan.names.get(found[0], found[0]), message)
    quoted = (a or b for a, b in re.findall(r"""'([^'(]+)|"([^"]+)\"""", message))
    found = (re.search(rf"(?<!\w){re.escape(word)}(?!\w)", plan.text, re.I) for word in quoted)
    return mistake(" ".join(message.split()), next((x.span() for x in found if x), None))


def viewed_slot(result: Result) -> int:
    """The slot of the dataset's rows. In a join with itself, of the side that is selected first."""
    plan = result.plan
    scans = ((slot, plan.slots[slot].scan) for slot in result.rows)
    own = [slot for slot, scan in scans if scan is not None and scan.rows is plan.dataset]
    if not own:
        raise mistake(
            f"query() returns rows of {DATASET}, and these are not such rows: they are grouped, "
            f"combined by value, or from other tables. {_USE_SQL}",
            (0, len(plan.text)),
        )
    used = (slot for _, term in result.fields if term.formula for slot in term.formula.slots)
    return next((slot for slot in used if slot in own), own[0])


def is_lazy(slot: int, term: Term) -> bool:
    """Whether the view works it out when it is read. SQL on plain numbers is done at once."""
    formula = term.formula
    if formula is None or formula.slots != [slot]:
        return False
    parts = formula.walk()
    return isinstance(formula, Stored) or any(x.kind.ndim or isinstance(x, UserCall) for x in parts)


def carrier(result: Result, slot: int, term: Term) -> Term:
    """What DuckDB must give for a view to have the term: for a tensor, its row's number."""
    if is_lazy(slot, term) or isinstance(term.formula, Stored):
        assert term.formula is not None
        return result.plan.slots[term.formula.slots[0]].term
    return term


def _output(plan: Plan, slot: int, term: Term, found: Any) -> Kept | Given | Computed:
    formula = term.formula
    if formula is not None and is_lazy(slot, term):
        if isinstance(formula, Stored):
            return Kept(formula.name)
        lazy = Lazy(formula, plan.text)
        inputs = tuple(dict.fromkeys(x.name for x in formula.walk() if isinstance(x, Stored)))
        labels = formula.kind.labels if isinstance(formula, Index) else None
        return Computed(
            inputs, lazy.values, lazy.shapes if formula.steady else None, _unshaped(labels)
        )
    if isinstance(formula, Stored):
        source = plan.sources(formula)[formula.slot]
        column = source.snapshot.columns[formula.name]
        values = source[found.drop_null().to_numpy()].values(column)
        present = found.is_valid().to_pylist()
        return Given([next(values) if is_there else None for is_there in present], column.htype)
    return Given(arrows.to_values(arrows.plain(found).combine_chunks(), term.kind), _htype(term))


def _unshaped(htype: Any) -> Any:
    return htype and replace(htype, shape=None)


def _htype(term: Term) -> Any:
    return Json.declare() if term.kind.is_json else _unshaped(term.kind.labels)
