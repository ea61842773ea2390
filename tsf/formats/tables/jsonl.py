"""JSON Lines in, or one JSON array of records: a pass to decide types, and one to store."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from tsf.errors import DecodeError
from tsf.formats import cells, text
from tsf.formats.files import Files
from tsf.formats.intake import Deferred, Intake, converted
from tsf.formats.media_files import holds_files
from tsf.formats.options import Options
from tsf.formats.schema import Schema
from tsf.formats.tables.csv_types import time_of
from tsf.formats.tables.json_types import JsonSurvey
from tsf.formats.tables.named_files import NamedFiles
from tsf.formats.tables.parts import check_width, implied_by, parts_of
from tsf.htypes.htype import Htype
from tsf.htypes.json import json_data

SUFFIXES = (".jsonl", ".ndjson", ".json")

_BATCH_ROWS, _BATCH_CHARACTERS = 4096, 2 << 20

Record = dict[str, Any]
Convert = Callable[[list[Any]], Sequence[Any]]


@dataclass(frozen=True)
class _Part:
    files: Files
    key: str
    encoding: str
    schema: Schema | None

    def batches(self, intake: Intake | None) -> Iterator[tuple[list[str], list[Record]]]:
        """Origins and records. Bad lines are left to `intake`, in the pass that has one."""
        origins: list[str] = []
        records: list[Record] = []
        url, size = self.files.url(self.key), 0
        for place, record, length in self._records():
            if not isinstance(record, dict):
                problem = DecodeError(f"A row is a JSON object, not {str(record)[:40]!r}.")
                if intake:
                    intake.refuse(
                        url + place, record if isinstance(record, DecodeError) else problem
                    )
                continue
            origins.append(url + place)
            records.append(record)
            size += length
            if len(records) == _BATCH_ROWS or size > _BATCH_CHARACTERS:
                yield origins, records
                origins, records, size = [], [], 0
        if records:
            yield origins, records

    def _is_one_array(self) -> bool:
        """It is not if the first line is a whole array, and more follow."""
        with text.opened(self.files, self.key, self.encoding) as stream:
            if not (head := stream.read(1 << 16).lstrip()).startswith("["):
                return False
        first, _, rest = head.partition("\n")
        with suppress(DecodeError):
            return not (rest.strip() and isinstance(text.parse_json(first), list))
        return True

    def _records(self) -> Iterator[tuple[str, Any, int]]:
        with text.opened(self.files, self.key, self.encoding) as stream:
            if self._is_one_array():
                for number, record in enumerate(text.parse_json(stream.read()), 1):
                    yield f", record {number}", record, 0
                return
            for number, line in enumerate(stream if self.schema else text.lines_of(stream), 1):
                if line.isspace():
                    continue
                try:
                    record = text.parse_json(line.lstrip("\ufeff"))
                except DecodeError as error:
                    record = error
                yield f", line {number}", record, len(line)


def read(files: Files, options: Options, intake: Intake, main: str | None = None) -> None:
    """`main` is the tensor for the key `file_name`, in a folder that a table describes."""
    surveys: dict[str, JsonSurvey] = defaultdict(JsonSurvey)
    parts, total, done = [], 0, 0
    for key in parts_of(files, SUFFIXES, intake):
        with intake.guard(files.url(key)):
            schema = Schema.beside(files, key)
            encoding = "utf-8" if schema else options.encoding or text.encoding_of(files, key)
            part = _Part(files, key, encoding, schema)
            for _, records in part.batches(None):
                total += len(records)
                for name, values in _columns(records, schema, main).items():
                    if not schema or name not in schema.htypes:
                        surveys[name].see(values)
                check_width(len(surveys))
            parts.append(part)
    for part in parts:
        named, schema = NamedFiles.of(files, part.key, options), part.schema
        if schema:
            schema.declare_all(intake)
        for name, survey in surveys.items():
            intake.declare(
                name, options.htype_of(name) or intake.htype(name) or survey.htype(named)
            )
        known = [*surveys, *(schema.htypes if schema else ())]
        implied = implied_by(files, part.key, known, intake)
        for origins, records in part.batches(intake):
            columns = {}
            for name, values in _columns(records, schema, main).items():
                if schema and (htype := schema.htypes.get(name)):
                    convert = _exported(htype, named if main in (None, name) else None)
                else:
                    convert = _foreign(name, surveys[name], named, options, intake)
                columns[name] = intake.with_classes(name, convert(values))
            columns |= {name: [value] * len(records) for name, value in implied.items()}
            if not columns:
                columns = {name: [None] * len(records) for name in intake.declared}
            intake.add_columns(columns, origins.__getitem__)
            intake.report(done := done + len(records), total)


def _columns(
    records: list[Record], schema: Schema | None, main: str | None
) -> dict[str, list[Any]]:
    names = dict.fromkeys(chain.from_iterable(records))
    check_width(len(names))
    renamed = {"file_name": main} if main and main not in names else {}
    if schema and main in schema.htypes and "file_name" in schema.htypes:
        renamed = {}
    return {renamed.get(name, name): [record.get(name) for record in records] for name in names}


def _exported(htype: Htype, named: NamedFiles | None) -> Convert:
    """Without `named`, files stand in the table itself."""
    if named and holds_files(htype):
        return partial(Deferred, make=named.read)
    return partial(converted, make=partial(cells.from_json, htype))


def _foreign(
    name: str, survey: JsonSurvey, named: NamedFiles, options: Options, intake: Intake
) -> Convert:
    """Only if the user chose the dtype may `true` become 1, or a time lose its zone."""
    htype, is_chosen = intake.htype(name), name in options.types

    def element(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(element, value))
        if isinstance(value, bool) and not is_chosen:
            raise DecodeError("A boolean would become a number. If that is meant, see types=.")
        if htype and htype.dtype.kind == "M" and type(value) is int:
            return cells.from_json(htype, value)
        if htype and htype.dtype.kind == "M" and isinstance(value, str):
            return time_of(value, takes_zone=is_chosen or "timezone" in intake.info(name))
        return value

    if htype and holds_files(htype):
        return partial(Deferred, make=named.read)
    is_numbers = htype is not None and htype.holds_arrays and htype.dtype.kind != "b"
    if htype and (htype.dtype.kind == "M" or (is_numbers and survey.has_booleans)):
        return lambda values: converted(values, lambda value: element(json_data(value)))
    return list
