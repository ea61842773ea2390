"""The versioned dict of a dataset or a tensor."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from tsf.errors import SchemaError
from tsf.htypes.json import json_data


class Info(MutableMapping[str, Any]):
    """Holds JSON data. Values are copied in and out, so to change a part, assign the whole."""

    def __init__(
        self, read: Callable[[], Mapping[str, Any]], write: Callable[[dict[str, Any]], None]
    ) -> None:
        self._read = read
        self._write = write

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._read()[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        remaining = dict(self._read())
        del remaining[key]
        self._write(remaining)

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())

    def update(self, other: Any = (), /, **entries: Any) -> None:
        """Sets all the entries or, if one is refused, none."""
        self._write({**self._read(), **json_data(dict(other, **entries))})

    def replace(self, entries: Mapping[str, Any]) -> None:
        if not isinstance(entries, Mapping):
            raise SchemaError(f"info is a dict, not a {type(entries).__name__}.")
        self._write(json_data(entries))
