"""Columns of class names."""

from collections.abc import Iterator, Sequence
from typing import Any

from tsf.formats.intake import Deferred, Intake
from tsf.htypes.class_label import ClassLabel


def with_classes(intake: Intake, name: str, values: Sequence[Any]) -> Sequence[Any]:
    """Passes the values on. If they are labels, names that are new become classes first."""
    if isinstance(intake.htype(name), ClassLabel) and not isinstance(values, Deferred):
        intake.add_classes(name, sorted(set(_names(values))))
    return values


def _names(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _names(item)
