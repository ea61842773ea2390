"""All that is DuckDB's to do: checked, and given arguments of types that it takes."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from tsf.query import coercions, engine, operations
from tsf.query.coercions import JSON_TEXT, as_number, as_text, is_loose
from tsf.query.functions import BUILT_IN_NAMES, OPERATORS, REGISTERED
from tsf.query.kinds import Kind
from tsf.query.mistakes import advice, mistake
from tsf.query.operations import BOOLEAN
from tsf.query.parsing import OURS, span_of
from tsf.query.plans import Plan
from tsf.query.terms import Term, column, written

if TYPE_CHECKING:
    from tsf.query.expressions import Expressions

# They tell of the engine or change it, and are no function of what was bound.
_REFUSED = re.compile(
    r"(pg|duckdb|pragma|has|tsf)_.*|current_(setting|query|connection|transaction).*|.*serialize.*"
    r"|(next|curr|set)val|get(env|variable|_block_size)|setseed|sleep.*|write_log|stats|txid_current"
)
_ELEMENTWISE: dict[type[exp.Expr], str] = {
    exp.Not: "NOT",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseNot: "~",
    exp.Sqrt: "sqrt",
    exp.Exp: "exp",
    exp.Ln: "ln",
    exp.Round: "round",
    exp.Floor: "floor",
    exp.Ceil: "ceil",
    exp.IsNan: "isnan",
    exp.IsInf: "isinf",
}
_INSIDE_A_SAMPLE: dict[type[exp.Expr], str] = {
    exp.Sum: "sum",
    exp.Avg: "mean",
    exp.Min: "min",
    exp.Max: "max",
}
_OF_NUMBERS = (
    *(exp.Sum, exp.Avg, exp.Median, exp.Quantile, exp.PercentileCont, exp.Stddev, exp.StddevPop),
    *(exp.StddevSamp, exp.Variance, exp.VariancePop, exp.Corr, exp.Log, exp.Sign),
    *(exp.Sqrt, exp.Exp, exp.Ln, exp.Round, exp.Floor, exp.Ceil),
)
_OF_ONE_TYPE = (exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least)
_KEEPING_KIND = (
    *(exp.Min, exp.Max, exp.First, exp.Last, exp.AnyValue, exp.Mode, exp.ArgMin, exp.ArgMax),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue),
)
_BY_PLACE = (exp.RowNumber, exp.Ntile, exp.Lag, exp.Lead, exp.FirstValue)
_VERBATIM = (exp.DataType, exp.JSONPath, exp.Identifier, exp.Var)
_AGGREGATE_MACROS = re.compile(r"geomean|geometric_mean|wavg|weighted_avg|json_group_.*")


def is_aggregate(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Anonymous):
        return isinstance(node, exp.AggFunc)
    name = node.name.lower()
    if name.startswith(OURS):
        return False
    return engine.functions().get(name) == "aggregate" or bool(_AGGREGATE_MACROS.fullmatch(name))


def translated(expressions: "Expressions", node: exp.Expr) -> Term:
    """Any node, with its children translated."""
    plan = expressions.plan
    if isinstance(node, _VERBATIM):
        return Term(node.copy, Kind())
    _check(node)
    if isinstance(node, exp.IgnoreNulls) and isinstance(node.this, exp.AnyValue):
        return expressions.term(node.this)  # It is how sqlglot reads a plain any_value.
    if isinstance(node, exp.Rand):
        return _random(expressions, node)
    if isinstance(node, exp.Window):
        return _window(expressions, node)
    if isinstance(node, exp.If) and isinstance(node.parent, exp.Select | exp.Alias | exp.Func):
        case = exp.Case(ifs=[node.copy()], default=node.args.get("false"))
        return expressions.term(case)
    children = list(node.iter_expressions())
    translate = expressions.condition if isinstance(node, exp.Where) else expressions.term
    terms = list(map(translate, children))
    first = terms[0] if terms and children[0] is node.this else None
    if first and (special := _of_one(plan, node, terms)):
        return special
    terms = _fitted(plan, node, terms)
    term = _rebuilt(node, dict(zip(map(id, children), terms, strict=True)))
    if isinstance(node, exp.JSONExtract):
        return operations.without_null(term)
    if isinstance(node, exp.JSONExtractScalar):
        term.known = JSON_TEXT
    elif first and isinstance(node, _KEEPING_KIND) and first.known and first.known.labels:
        term.known = None if node.args.get("count") else first.known
    return term


def _check(node: exp.Expr) -> None:
    if isinstance(node, exp.Columns | exp.PositionalColumn | exp.Parameter):
        raise mistake("Name the columns, or use * with EXCLUDE.")
    if isinstance(node, exp.NextValueFor):
        raise mistake("A statement can only read what was bound.")
    if isinstance(node, exp.Anonymous):
        name = node.name.lower()
        span = (node.meta["start"], node.meta["end"] + 1) if node.meta.get("end") else None
        if _REFUSED.fullmatch(name):
            raise mistake(f"{name} is not allowed: a statement can only read what was bound.", span)
        if name not in engine.functions() and name not in ("grouping_id", "json_each", "json_tree"):
            known = [*BUILT_IN_NAMES, *REGISTERED, *engine.functions()]
            near = advice(name, known)
            hint = near if near.startswith("Did") else "Add one with tsf.register_function."
            raise mistake(f"There is no function {node.name!r}. {hint}", span)


def _of_one(plan: Plan, node: exp.Expr, terms: list[Term]) -> Term | None:
    """What means something else when its first argument is an array, or JSON."""
    first, kind = terms[0], terms[0].known
    if kind and kind.is_array:
        if name := _INSIDE_A_SAMPLE.get(type(node)):
            raise mistake(f"This goes across rows. Inside one sample, use array_{name}(...).")
        if (name := _ELEMENTWISE.get(type(node))) and len(terms) == OPERATORS[name].arity:
            return operations.call(plan, OPERATORS[name], terms, span_of(node))
        if isinstance(node, exp.Length) or (isinstance(node, exp.ArraySize) and len(terms) == 1):
            shape = operations.shape_of(plan, first, span_of(node))
            return operations.subscript(plan, shape, ["i"], [plan.constant(0)], span_of(node))
    if kind and kind.is_json:
        if isinstance(node, exp.Min | exp.Max) and not isinstance(
            node.parent, exp.Window | exp.Filter
        ):
            template = f"arg_{node.key}({{0}}, {{1}})"
            return written(template, first, coercions.sortable(first), kind=kind)
        if isinstance(node, exp.Length):
            template = (
                "CASE json_type({0}) WHEN 'ARRAY' THEN json_array_length({0}) ELSE length({1}) END"
            )
            return written(template, first, as_text(first))
    return None


def _fitted(plan: Plan, node: exp.Expr, terms: list[Term]) -> list[Term]:
    is_null_test = isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
    if terms and (is_null_test or isinstance(node, exp.Count)):
        return [operations.presence(plan, terms[0]), *terms[1:]]
    if isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ):
        return list(coercions.comparable(plan, *terms))
    if isinstance(node, exp.Like | exp.ILike | exp.RegexpLike) and terms[0].kind.labels:
        return [coercions.class_names(plan, terms[0]), *terms[1:]]
    if isinstance(node, exp.Not):
        return [operations.truth(plan, terms[0])]
    if isinstance(node, exp.Avg) and terms[0].kind.type == "BOOLEAN":
        return [coercions.widened(terms[0])]
    if isinstance(node, _OF_NUMBERS) or (
        isinstance(node, exp.Distinct) and isinstance(node.parent, _OF_NUMBERS)
    ):
        return list(map(as_number, terms))
    if isinstance(node, _OF_ONE_TYPE):
        return alike(terms)
    takes_json = "json" in (node.name if isinstance(node, exp.Anonymous) else node.key).lower()
    return terms if takes_json else list(map(as_text, terms))


def alike(terms: list[Term]) -> list[Term]:
    """With any JSON among them as the type of the others."""
    if not any(map(is_loose, terms)):
        return terms
    typed = next((x for x in terms if not is_loose(x) and not x.kind.blank), None)
    return [coercions.like(term, typed) for term in terms] if typed else terms


def _rebuilt(node: exp.Expr, terms: dict[int, Term]) -> Term:
    def swapped(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(swapped, value))
        return terms[id(value)].sql() if isinstance(value, exp.Expr) else value

    return Term(lambda: type(node)(**{name: swapped(value) for name, value in node.args.items()}))


def _random(expressions: "Expressions", node: exp.Rand) -> Term:
    plan = expressions.plan
    if node.this is not None:
        plan.seed = whole_number(expressions.term(node.this), "A seed")
    elif plan.for_view and plan.seed is None:
        plan.seed = 0
    return Term(exp.Rand, Kind.of_sql("DOUBLE"))


def whole_number(term: Term, what: str) -> int:
    if (
        not isinstance(term.value, int | np.integer)
        or isinstance(term.value, bool)
        or term.value < 0
    ):
        raise mistake(f"{what} is a whole number that is not negative.", term.span)
    return int(term.value)


def _window(expressions: "Expressions", node: exp.Window) -> Term:
    """Where only a row's place counts, ties go by the natural order."""
    children = list(node.iter_expressions())
    terms = {id(child): expressions.term(child) for child in children}
    window, spec = _rebuilt(node, terms), node.args.get("spec")
    function = node.this.this if isinstance(node.this, exp.IgnoreNulls) else node.this
    by_rows = (
        str(spec.args.get("kind")).upper() == "ROWS" if spec else isinstance(function, _BY_PLACE)
    )

    def write() -> exp.Expr:
        done = window.sql()
        keys = done.args["order"].expressions if done.args.get("order") else []
        if by_rows and (keys := [*keys, *(key.written() for key in expressions.scope.order)]):
            done.set("order", exp.Order(expressions=keys))
        return done

    known = terms[id(node.this)].known
    return Term(write, known if known and known.labels else None)


def in_query(expressions: "Expressions", term: Term, query: exp.Expr) -> Term:
    values = expressions.term(query)
    if isinstance(term.sql() if not term.known else None, exp.Tuple):
        return Term(lambda: exp.In(this=term.sql(), query=values.sql()), BOOLEAN)
    each = Term(lambda: column("value", "listed"), values.kind)
    left, right = coercions.comparable(expressions.plan, term, each)
    if term.kind.is_array:
        listed = _over(
            values, written("coalesce(list({0}) FILTER (WHERE {0} IS NOT NULL), [])", right)
        )
        listed.known = Kind.of_sql(right.kind.sql + "[]")
        return operations.call(expressions.plan, OPERATORS["IN"], [left, listed], term.span)
    source = values if right is each else _over(values, right)
    return Term(lambda: exp.In(this=left.operand(), query=source.sql()), BOOLEAN)


def _over(query: Term, selected: Term) -> Term:
    """`selected` for each value of the query, which it knows as `listed.value`."""

    def write() -> exp.Expr:
        table = query.sql()
        names = [exp.to_identifier(name, quoted=True) for name in ("listed", "value")]
        table.set("alias", exp.TableAlias(this=names[0], columns=names[1:]))
        return exp.Subquery(
            this=exp.Select(expressions=[selected.sql()], from_=exp.From(this=table))
        )

    return Term(write)


def in_values(plan: Plan, term: Term, values: Any) -> Term:
    """They go as a table, so there may be millions."""
    if not values.size:
        return plan.constant(False)
    try:
        listed = pa.array(
            values.ravel().astype(np.float32) if values.dtype == "f2" else values.ravel()
        )
    except pa.ArrowException:
        raise mistake("The values of this list are not of one type.") from None
    plan.tables[name := plan.name_for("the list")] = pa.table({"value": listed})

    def write() -> exp.Expr:
        select = exp.select(column("value")).from_(exp.table_(name, quoted=True))
        return exp.In(this=term.operand(), query=exp.Subquery(this=select))

    return Term(write, BOOLEAN)
