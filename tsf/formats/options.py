"""What a user may say about a source, where its files leave room for doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from tsf import htypes
from tsf.errors import SchemaError
from tsf.htypes.htype import Htype


@dataclass(frozen=True)
class Options:
    types: Mapping[str, str] = field(default_factory=dict)
    root: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise SchemaError(f"delimiter is one character, such as ';', not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ","):
            raise SchemaError(f"decimal is '.' or ',', not {self.decimal!r}.")
        if not isinstance(line := self.header_row or 0, Integral) or not 0 <= int(line) < 2**31:
            raise SchemaError("header_row counts lines from 1, and is 0 where there is no header.")
        if isinstance(self.missing, str) or not all(isinstance(m, str) for m in self.missing or ()):
            raise SchemaError(f"missing is a list of text, such as ['-99'], not {self.missing!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise SchemaError(f"There is no encoding {self.encoding!r}.") from None
        for name in self.types:
            self.htype_of(name)

    def htype_of(self, column: str) -> Htype | None:
        """What `types` says of the column. Dtypes, unlike htypes, end in a digit or a unit."""
        kind = self.types.get(column)
        if kind is None:
            return None
        is_dtype = not isinstance(kind, str) or kind == "bool" or kind[-1:] in tuple("012468]")
        return htypes.declare("generic", dtype=kind) if is_dtype else htypes.declare(kind)
