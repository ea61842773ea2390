"""Runs a statement, for the rows that it selects or for a table."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa
from sqlglot import exp

from tsf.errors import QueryError
from tsf.query import arrows, engine
from tsf.query.batches import for_inputs
from tsf.query.formulas import Formula, Stored
from tsf.query.mistakes import mistake, pointing
from tsf.query.outputs import distinct_names
from tsf.query.parsing import parse
from tsf.query.plans import Plan
from tsf.query.projecting import Viewing
from tsf.query.results import Result
from tsf.query.statements import Statements
from tsf.query.tables import DATASET
from tsf.query.terms import text_of
from tsf.table.selection import Selection


def select(rows: Selection, text: str, bindings: Mapping[str, Any]) -> Selection:
    with planned(rows, text, bindings, for_view=True) as result:
        viewing = Viewing(result)
        return viewing.selection(partial(execute, result)).asked(text, bindings)


def table(rows: Selection, text: str, bindings: Mapping[str, Any]) -> Any:
    with planned(rows, text, bindings, for_view=False) as result:
        return table_of(result)


def table_of(result: Result) -> Any:
    own = [result.expose(term, name) for name, term in result.fields]
    found, columns, fields = execute(result), [], []
    names = distinct_names(result.fields)
    for key, name, (_, term) in zip(own, names, result.fields, strict=True):
        is_json = bool(term.known and term.known.is_json)
        is_part = is_json and not isinstance(term.formula, Stored)
        values = arrows.of_json(found[key]) if is_part else None
        columns.append(arrows.plain(found[key]) if values is None else values)
        metadata = {"htype": "json"} if is_json and values is None else None
        fields.append(pa.field(name, columns[-1].type, metadata=metadata))
    return pa.table(columns, schema=pa.schema(fields))


@contextmanager
def planned(
    rows: Selection,
    text: str,
    bindings: Mapping[str, Any],
    *,
    for_view: bool,
    most: int | None = None,
) -> Iterator[Result]:
    """Any `QueryError` from the block points into the text. `most` is a LIMIT if it has none."""
    if not isinstance(text, str):
        raise QueryError(f"A statement is a str, not a {type(text).__name__}.")
    with pointing(text=text):
        if DATASET in bindings:
            raise mistake(f"{DATASET!r} is the dataset's own name. Bind this one to another.")
        try:
            tree = parse(text, bindings, rows.snapshot.columns)
            if most is not None and not tree.args.get("limit"):
                tree.set("limit", exp.Limit(expression=exp.Literal.number(most)))
            yield Statements(Plan(text, rows, bindings, for_view)).whole(tree)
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
