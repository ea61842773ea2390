"""What a column of text holds, judged by all of its cells. What fits no type stays text."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsf.errors import DecodeError
from tsf.formats.options import Options
from tsf.formats.tables.parts import FirstNames

GAPS = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "\\N"])
GAPS_AMONG_NUMBERS = GAPS | {"NaN", "nan", "NAN", "null", "None", "na", "NaT", "-", "?", "."}
BOOLEANS = {"true": True, "false": False}

_SPACES = " \u00a0\u202f\u2009'\u2019"
_INTEGER = re.compile(r"(-?(0|[1-9][0-9]{0,19})|\+(0|[1-9][0-9]{0,5}))")  # Not a telephone number.
_LEADING_ZEROS = re.compile(r"(?<![^+-])0+(?=[0-9])")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?)?", re.ASCII)
_CLOCK = r"[T ]\d\d(?P<minute>:\d\d(:\d\d(\.\d{1,9})?)?)?"
_ZONE = r"Z|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3])(:?(?P<minutes>[0-5]\d))?"
_ZONED_TIME = re.compile(  # A zone follows only minutes, or 2023-2024 would be a time.
    rf"(?P<time>NaT|\d{{4}}(-\d\d(-\d\d({_CLOCK})?)?)?)(?(minute)(?P<zone>{_ZONE})?)", re.ASCII
)
_DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d"]
_DAYS += ["%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def _number_pattern(mark: str) -> re.Pattern[str]:
    group = re.escape((",." if mark == "." else ".,")[0] + _SPACES)
    whole = (
        rf"(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{group}])[0-9]{{3}}((?P=group)[0-9]{{3}})*)"
    )
    digits = rf"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]{{1,3}})?"
    return re.compile(rf"(?!\+[0-9 ]{{7,}}$)[+\u2212-]?({digits}|(?i:inf|infinity))")


_NUMBERS = {mark: _number_pattern(mark) for mark in ".,"}
_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(_SPACES + ".,"), mark: ".", "\u2212": "-"})
    for mark in ".,"
}


@dataclass(frozen=True)
class Reading:
    """One way to read a column. `parse` takes cells that are stripped, and are no gaps."""

    dtype: str
    parse: Callable[[list[str]], Iterable[Any]]

    def array(self, cells: list[str]) -> NDArray[Any]:
        return np.array(list(self.parse(cells)) if cells else [], self.dtype)


class Survey:
    """Starts with every reading, and drops each as soon as a cell does not fit it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._gaps = GAPS_AMONG_NUMBERS if options.missing is None else set(options.missing)
        self.gaps_seen: set[str] = set()
        self.is_empty = self.is_codes = self._is_boolean = True
        self.names = FirstNames()
        self.misfit: str | None = None
        """A word that keeps a column of numbers from being one."""
        self._numbers = {mark: _Numbers(mark) for mark in options.decimal or ".,"}
        self._iso_digits: int | None = 0
        self._days = list(_DAYS) if options.date_format is None else [options.date_format]
        self._has_clock = False
        self._example = ""

    def see(self, cells: Sequence[str]) -> None:
        values = dict.fromkeys(map(str.strip, cells))
        values.pop("", None)
        for gap in self._gaps & values.keys():
            self.gaps_seen.add(gap)
            del values[gap]
        if not values:
            return
        was_empty, self.is_empty = self.is_empty, False
        self.names.see(values)
        self.is_codes &= all(len(value) == 2 and value.isupper() for value in values)
        self._is_boolean &= all(value.lower() in BOOLEANS for value in values)
        fitting = {mark: kept for mark, kept in self._numbers.items() if kept.see(values)}
        if self._numbers and not fitting:
            self.misfit = _misfit(values, among_numbers=not was_empty)
        self._numbers = fitting
        if self._iso_digits is not None:
            self._iso_digits = _iso_digits(values, self._iso_digits)
        if not self._iso_digits:
            self._example = self._example or next(iter(values))
            self._days = [day for day in self._days if all(_date(v, day) for v in values)]
        self._has_clock |= bool(self._days) and any(":" in value for value in values)

    def shown(self) -> list[str]:
        """The decimal mark, and the order of day and month, where the column allows only one."""
        choices = [list(self._numbers), self._days if self._example else []]
        return [ways[0] for ways in choices if len(ways) == 1]

    def reading(self, delimiter: str, shown: set[str]) -> Reading | None:
        """None for text. What the other columns have `shown` settles any doubt."""
        if self.is_empty:
            return None
        if self._is_boolean:
            return Reading("bool", lambda cells: (BOOLEANS[cell.lower()] for cell in cells))
        if self._options.date_format and self._days and self._example:
            return self._dates(shown)
        if self._numbers:
            return self._number(delimiter, shown & set(_NUMBERS))
        if self._iso_digits:
            unit = next(u for n, u in _UNITS.items() if self._iso_digits <= n)
            return Reading(f"datetime64[{unit}]", list)
        return self._dates(shown) if self._days and self._example else None

    def _number(self, delimiter: str, marks: set[str]) -> Reading | None:
        if len(self._numbers) == 1:
            (only,) = self._numbers
            is_list = only == "," == delimiter and "." in marks  # Such as "3,14" for two ids.
            return None if is_list and not self._options.decimal else self._numbers[only].reading()
        doubt = self._numbers["."].example
        if doubt is None or (len(marks) != 1 and "." in doubt and delimiter != ";"):
            return self._numbers["."].reading()
        if len(marks) == 1 and not (marks == {delimiter} and "." in doubt):  # "3,14" may be ids.
            return self._numbers[marks.pop()].reading()
        raise _doubt_about(doubt)

    def _dates(self, shown: set[str]) -> Reading:
        days = [day for day in self._days if day in shown] or self._days
        if len(days) > 1 and not any("%b" in day.lower() for day in days):
            raise DecodeError(
                f"{self._example!r} may have the day or the month first. "
                f"Say which, with date_format={days[0]!r} or date_format={days[1]!r}."
            )
        unit = "us" if "%f" in days[0] else "s" if self._has_clock or "%H" in days[0] else "D"
        return Reading(f"datetime64[{unit}]", partial(map, partial(_date, day=days[0])))


_UNITS = {10: "D", 19: "s", 23: "ms", 26: "us", 29: "ns"}  # By the length of an ISO time.


class _Numbers:
    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._least = self._greatest = 0
        self._are_integers = self._fit_floats = True
        self.example: str | None = None
        """A number that the other mark would read as another."""

    def see(self, values: Collection[str]) -> bool:
        if all(map(_INTEGER.fullmatch, values)):
            plain = list(values)
        elif all(map(_NUMBERS[self._mark].fullmatch, values)):
            plain = self._plain(values)
            self.example = self.example or next((v for v in values if "," in v or "." in v), None)
            self._are_integers &= all(v.lstrip("+-").isdigit() and len(v) < 22 for v in plain)
        else:
            return False
        if self._are_integers:
            integers = [self._least, self._greatest, *map(int, plain)]
            self._least, self._greatest = min(integers), max(integers)
        self._fit_floats &= all(map(_fits_float, [v for v in plain if len(v) > 15 or "e" in v]))
        return True

    def _plain(self, numbers: Iterable[str]) -> list[str]:
        """As Python writes them."""
        return "\n".join(numbers).lower().translate(_PLAIN[self._mark]).split("\n")

    def reading(self) -> Reading | None:
        if not self._are_integers:
            as_floats = Reading("float64", lambda cells: map(float, self._plain(cells)))
            return as_floats if self._fit_floats else None
        for dtype in ("int64", "uint64"):
            if np.iinfo(dtype).min <= self._least and self._greatest <= np.iinfo(dtype).max:
                return Reading(dtype, lambda cells: map(int, self._plain(cells)))
        return None


def _misfit(values: Collection[str], *, among_numbers: bool) -> str | None:
    numbers = {v for v in values if any(pattern.fullmatch(v) for pattern in _NUMBERS.values())}
    words = [value for value in values if value not in numbers]
    are_ids = any(word.lstrip("+").isdigit() for word in words)
    is_rare = among_numbers or 2 * len(words) < len(values)
    return words[0] if words and is_rare and not are_ids else None


def _fits_float(plain: str) -> bool:
    """Whether a float, written to as many digits, is the same number."""
    number = float(plain)
    if repr(number) == plain:
        return True
    exact = Decimal(plain)
    digits = len(exact.normalize().as_tuple().digits) if len(plain) < 28 else len(plain)
    return exact in (Decimal(repr(number)), Decimal(f"{number:.{max(digits - 1, 0)}e}"))


def _iso_digits(values: Collection[str], so_far: int) -> int | None:
    if not all(map(_ISO_TIME.fullmatch, values)):
        return None
    longest = max(so_far, *map(len, values))
    try:
        np.array(list(values), "datetime64[us]")
    except ValueError:
        return None
    fits = longest <= 26 or "1678" < min(values) <= max(values) < "2262"
    return longest if fits else None


def _date(value: str, day: str) -> datetime | None:
    for clock in _CLOCKS[1:] if ":" in value and ":" not in day else _CLOCKS[:1]:
        try:
            return datetime.strptime(value, day + clock)
        except (ValueError, re.error):
            continue
    return None


def time_of(text: str, *, is_zoned: bool | None) -> np.datetime64:
    """From ISO text, as exactly as that has it. With a zone, it is in UTC. None takes either."""
    found = _ZONED_TIME.fullmatch(text)
    if found and text != "NaT" and is_zoned not in (None, bool(found["zone"])):
        raise DecodeError(
            f"{text!r} would mix times with and without a zone. "
            "To store it as UTC, give the column this dtype with types=."
        )
    with suppress(ValueError):
        # One that is out of its unit's range wraps round to another year.
        if found and str(time := np.datetime64(found["time"]))[:4] == text[:4]:
            minutes = 60 * int(found["hours"] or 0) + int(found["minutes"] or 0)
            offset = np.timedelta64(-minutes if found["sign"] == "-" else minutes, "m")
            return time - offset if minutes else time
    raise DecodeError(f"{text[:40]!r} is not a time.")


def time_reader(date_format: str | None, *, is_zoned: bool | None) -> Callable[[str], Any]:
    """For a column in which some cells are bad."""

    def parse(cell: str) -> Any:
        time = _date(cell, date_format) if date_format else None
        return time_of(time.isoformat() if time else cell, is_zoned=is_zoned)

    return parse


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks with which alone one of the cells is a number."""
    distinct = {_LEADING_ZEROS.sub("", cell.strip()) for cell in cells}
    fitting = ([mark for mark in ".," if _NUMBERS[mark].fullmatch(cell)] for cell in distinct)
    return {marks[0] for marks in fitting if len(marks) == 1}


def number_reader(
    dtype: np.dtype[Any], decimal: str | None, delimiter: str, *, is_chosen: bool
) -> Callable[[str], Any]:
    """For a column in which some cells are bad. Only if `is_chosen` may `007` become 7."""

    def parse(cell: str) -> Any:
        number_text = _LEADING_ZEROS.sub("", cell) if is_chosen else cell
        marks = [mark for mark in decimal or ".," if _NUMBERS[mark].fullmatch(number_text)]
        if len(marks) > 1 and ("," in cell or ("." in cell and delimiter == ";")):
            raise _doubt_about(cell)
        plain = cell.translate(_PLAIN[marks[0]]) if marks else cell
        try:
            if dtype.kind == "b":
                return {**BOOLEANS, "1": True, "0": False}[cell.lower()]
            if dtype.kind == "m":
                return np.array(int(cell), dtype)
            if not marks and "." in cell:
                raise ValueError
            number = (int if dtype.kind in "iu" else float)(plain)
        except (ValueError, KeyError, OverflowError):
            raise DecodeError(f"{cell!r} is not a value of the dtype {dtype}.") from None
        if not (is_chosen or (marks and (isinstance(number, int) or _fits_float(plain)))):
            raise DecodeError(
                f"{cell!r} would become {number} in the dataset's {dtype}. "
                "If that is meant, give the column this dtype with types=."
            )
        return number

    return parse


def _doubt_about(cell: str) -> DecodeError:
    return DecodeError(
        f"{cell!r} may have a decimal mark or a thousands separator. "
        "Say which the decimal mark is, with decimal='.' or decimal=','."
    )
