"""What a column of JSON values holds, judged by all of them. What fits no type stays JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

from tsf import htypes
from tsf.formats.tables.named_files import FirstNames, NamedFiles
from tsf.htypes.htype import Htype
from tsf.htypes.undecided import Undecided

_MOST_AXES = 8


class JsonSurvey:
    def __init__(self) -> None:
        self._kinds: set[type] = set()  # Of the values or, in lists, of their elements.
        self._depths: set[int] = set()
        self._least = self._greatest = 0
        self._names = FirstNames()

    def see(self, values: Iterable[Any]) -> None:
        present = [value for value in values if value is not None]
        self._names.see(value for value in present if isinstance(value, str))
        self._see_elements([value for value in present if not isinstance(value, list)], 0)
        for value in present:
            if isinstance(value, list) and dict not in self._kinds:
                self._see_list(value)

    @property
    def has_booleans(self) -> bool:
        return bool in self._kinds

    def htype(self, named: NamedFiles) -> Htype:
        kinds, is_even = self._kinds, len(self._depths) == 1
        if not kinds:
            return Undecided()
        if kinds == {str} and self._depths == {0}:
            return htypes.declare(self._names.kind(named) or "text")
        if list in kinds and 0 not in self._depths:
            kinds = kinds - {list}  # An empty list fits among any arrays.
        dtype = None
        if kinds == {bool}:
            dtype = "bool"
        elif kinds == {int} and self._least >= -(2**63) and self._greatest < 2**63:
            dtype = "int64"
        elif kinds == {int} and self._least >= 0 and self._greatest < 2**64:
            dtype = "uint64"
        elif kinds in ({float}, {int, float}) and max(-self._least, self._greatest) <= 2**53:
            dtype = "float64"
        return (
            htypes.declare("generic", dtype=dtype) if dtype and is_even else htypes.declare("json")
        )

    def _see_list(self, value: list[Any]) -> None:
        """Only nested lists of equal lengths are an array."""
        level, depth = value, 1
        while level and isinstance(level[0], list):
            is_even = all(isinstance(item, list) and len(item) == len(level[0]) for item in level)
            if not is_even or not level[0] or depth == _MOST_AXES:
                self._kinds.add(dict)
                return
            level, depth = [element for item in level for element in item], depth + 1
        if not level:
            self._kinds.add(list)
        elif any(isinstance(element, list) for element in level):
            self._kinds.add(dict)
        self._see_elements(level, depth)

    def _see_elements(self, elements: Sequence[Any], depth: int) -> None:
        if not elements:
            return
        self._depths.add(depth)
        self._kinds.update(kinds := set(map(type, elements)))
        if int in kinds:
            integers = [self._least, self._greatest, *(e for e in elements if type(e) is int)]
            self._least, self._greatest = min(integers), max(integers)
