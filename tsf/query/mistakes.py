"""What a `QueryError` says of where a statement is wrong, and of what may have been meant."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tsf.errors import QueryError

Span = tuple[int, int]
"""Offsets in a statement's text."""


def mistake(message: str, span: Span | None = None) -> QueryError:
    error = QueryError(message)
    error.position = span
    return error


def advice(name: str, known: Iterable[str]) -> str:
    """The near name, or else the first few that there are."""
    names = list(dict.fromkeys(known))
    folded = {each.casefold(): each for each in reversed(names)}
    if near := difflib.get_close_matches(name.casefold(), folded, 1):
        return f"Did you mean {folded[near[0]]!r}?"
    more = ", ..." if len(names) > 12 else "."
    return f"There are {', '.join(map(repr, names[:12]))}{more}" if names else "There are none."


@contextmanager
def pointing(span: Span | None = None, text: str | None = None) -> Iterator[None]:
    """Fills in what a `QueryError` from the block does not yet know of its place."""
    try:
        yield
    except QueryError as error:
        if error.text is None:
            error.position, error.text = error.position or span, text
        raise
