"""The versioned dict of a dataset or a tensor."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from tsf.errors import SchemaError
from tsf.htypes.json import json_data

Entries = Mapping[str, Any]
Change = Callable[[Entries], Entries]


class Info(MutableMapping[str, Any]):
    """Holds JSON data. Values are copied in and out, so to change a part, assign the whole."""

    def __init__(self, read: Callable[[], Entries], edit: Callable[[Change], None]) -> None:
        self._read = read
        self._edit = edit

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._read()[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        def without(old: Entries) -> Entries:
            remaining = dict(old)
            del remaining[key]
            return remaining

        self._edit(without)

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())

    def copy(self) -> dict[str, Any]:
        """A plain dict."""
        return dict(self)

    def update(self, other: Any = (), /, **entries: Any) -> None:
        """Sets all the entries or, if one is refused, none."""
        new = json_data(dict(other, **entries))
        self._edit(lambda old: {**old, **new})

    def _replace(self, entries: Entries) -> None:
        if not isinstance(entries, Mapping):
            raise SchemaError(f"info is a dict, not a {type(entries).__name__}.")
        new = json_data(entries)
        self._edit(lambda old: new)
