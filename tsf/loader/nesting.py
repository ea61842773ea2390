"""Reaches the arrays inside whatever a user's code has built."""

import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from copy import copy
from typing import Any


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested dicts, lists, tuples and dataclasses, with `change` applied to the rest."""
    if isinstance(value, Mapping):
        mapping = copy(value) if isinstance(value, MutableMapping) else {}
        mapping.update({key: mapped(change, item) for key, item in value.items()})
        return mapping
    if isinstance(value, list | tuple):
        items = [mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        result = copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(result, field.name, mapped(change, getattr(value, field.name)))
        return result
    return change(value)
