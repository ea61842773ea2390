"""What a `QueryError` says of where a statement is wrong, and of what may have been meant."""

from collections.abc import Iterator
from contextlib import contextmanager

from tsf.errors import QueryError

Span = tuple[int, int]
"""Offsets in a statement's text."""


def mistake(message: str, span: Span | None = None) -> QueryError:
    error = QueryError(message)
    error.position = span
    return error


@contextmanager
def pointing(span: Span | None = None, text: str | None = None) -> Iterator[None]:
    """Fills in what a `QueryError` from the block does not yet know of its place."""
    try:
        yield
    except QueryError as error:
        if error.text is None:
            error.position, error.text = error.position or span, text
        raise
