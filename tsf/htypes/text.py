"""Strings, stored as UTF-8."""

from dataclasses import dataclass
from typing import Any

from tsf.errors import SchemaError
from tsf.htypes.htype import Htype, Sample, Shape, malformed


@dataclass(frozen=True)
class Text(Htype):
    name = "text"
    default_chunk_compression = "zstd"

    def encode(self, value: Any) -> Sample:
        if not isinstance(value, str):
            raise self.wrong_type(value, "str")
        return Sample(utf8(value), ())

    def decode(self, data: memoryview, shape: Shape) -> str:
        try:
            return str(data, "utf-8")
        except ValueError as error:
            raise malformed(error) from None


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        lone = text[error.start]
        raise SchemaError(f"The text holds {lone!a}, which is not valid Unicode.") from None
