"""JSON Lines in, or one JSON array of records: a pass to decide types, and one to store."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from tsf.errors import DecodeError
from tsf.formats import cells, text
from tsf.formats.files import Files
from tsf.formats.intake import Deferred, Intake, converted
from tsf.formats.media_files import holds_files
from tsf.formats.options import Options
from tsf.formats.schema import Schema
from tsf.formats.tables.json_types import JsonSurvey
from tsf.formats.tables.labels import with_classes
from tsf.formats.tables.named_files import NamedFiles
from tsf.formats.tables.parts import implied_by, parts_of

SUFFIXES = (".jsonl", ".ndjson", ".json")

_BATCH_ROWS, _BATCH_CHARACTERS = 4096, 2 << 20

Record = dict[str, Any]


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

    @property
    def _is_by_lines(self) -> bool:
        """Whether the first line is whole and more follow, so that the file is no one array."""
        with text.opened(self.files, self.key, self.encoding) as stream:
            lines = list(islice(filter(str.strip, stream), 2))
        try:
            return len(lines) == 2 and isinstance(text.parse_json(lines[0]), list)
        except DecodeError:
            return False

    def _records(self) -> Iterator[tuple[str, Any, int]]:
        with text.opened(self.files, self.key, self.encoding) as stream:
            lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
            for count, (number, line) in enumerate(lines):
                if not count and line.lstrip().startswith("[") and not self._is_by_lines:
                    for number, record in enumerate(text.parse_json(line + stream.read()), 1):
                        yield f", record {number}", record, 0
                    return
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
            parts.append(part)
    for part in parts:
        named, schema = NamedFiles.of(files, part.key, options), part.schema
        if schema:
            schema.declare_all(intake)
        for name, survey in surveys.items():
            intake.declare(
                name, options.htype_of(name) or intake.htype(name) or survey.htype(named)
            )
        implied = implied_by(
            files, part.key, chain(surveys, schema.htypes if schema else ()), intake
        )
        for origins, records in part.batches(intake):
            columns = {
                name: with_classes(
                    intake, name, _converter(name, part, named, intake, main)(values)
                )
                for name, values in _columns(records, schema, main).items()
            }
            columns |= {name: [value] * len(records) for name, value in implied.items()}
            if not columns:
                columns = {name: [None] * len(records) for name in intake.declared}
            intake.add_columns(columns, origins.__getitem__)
            intake.report(done := done + len(records), total)


def _columns(
    records: list[Record], schema: Schema | None, main: str | None
) -> dict[str, list[Any]]:
    names = dict.fromkeys(chain.from_iterable(records))
    renamed = {"file_name": main} if main and main not in names else {}
    if schema and main in schema.htypes and "file_name" in schema.htypes:
        renamed = {}
    return {renamed.get(name, name): [record.get(name) for record in records] for name in names}


def _converter(
    name: str, part: _Part, named: NamedFiles, intake: Intake, main: str | None
) -> Callable[[list[Any]], Sequence[Any]]:
    exported = part.schema.htypes.get(name) if part.schema else None
    htype = exported or intake.htype(name)
    if htype and holds_files(htype) and not (exported and main not in (None, name)):
        return partial(Deferred, make=named.read)
    if htype and (exported or htype.dtype.kind == "M"):
        return partial(converted, make=partial(cells.from_json, htype))
    return list
