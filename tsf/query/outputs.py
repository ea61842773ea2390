"""A select list: its stars expanded, and a name for each item."""

from sqlglot import exp

from tsf.limits import MAX_NAME_LENGTH
from tsf.query.expressions import Expressions
from tsf.query.mistakes import mistake
from tsf.query.parsing import span_of
from tsf.query.scopes import Field, field_named


def selected(expressions: Expressions, item: exp.Expr) -> list[Field]:
    """An item's alias can be used by those after it, and by the other clauses."""
    if item.is_star and isinstance(item, exp.Star | exp.Column):
        return _starred(expressions, item)
    field = Field(_name(expressions.plan.text, item), expressions.term(item.unalias()))
    if isinstance(item, exp.Column) and (formula := field.term.formula):  # In its own case.
        own = (name for name, term in expressions.scope.fields if term.formula is formula)
        return [field._replace(name=next(own, field.name))]
    if isinstance(item, exp.Alias):
        expressions.scope.aliases.append(field)
    return [field]


def _name(text: str, item: exp.Expr) -> str:
    if isinstance(item, exp.Alias | exp.Column):
        return item.output_name
    start, stop = span_of(item) or (0, len(text))
    return text[start:stop][:MAX_NAME_LENGTH]


def _starred(expressions: Expressions, item: exp.Expr) -> list[Field]:
    scope, star = expressions.scope, item if isinstance(item, exp.Star) else item.this
    fields = list(scope.fields if item is star else scope.table(item.args["table"]))
    if star.args.get("ilike"):
        raise mistake("Name the columns, or use * with EXCLUDE.", span_of(item))

    def place(name: exp.Expr) -> int:
        table = name.args.get("table")
        return fields.index(field_named(name, scope.table(table) if table else fields))

    for alias in star.args.get("replace") or []:
        number = place(alias.args["alias"])
        fields[number] = Field(fields[number].name, expressions.term(alias.this))
    for alias in star.args.get("rename") or []:
        number = place(alias.this)
        fields[number] = fields[number]._replace(name=alias.alias)
    for name in star.args.get("except_") or []:
        del fields[place(name)]
    return [Field(name, term.like(term.sql)) for name, term in fields]


def distinct_names(fields: list[Field]) -> list[str]:
    """A name that repeats gains a number."""
    taken: dict[str, None] = {}
    wanted = {name for name, _ in fields}
    for name, _ in fields:
        number, own = 0, name
        while own in taken or (number and own in wanted):
            own = f"{name}_{(number := number + 1)}"
        taken[own] = None
    return list(taken)
