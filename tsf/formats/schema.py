"""The note that an export leaves of its tensors, so that an import can make the same ones."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tsf import htypes
from tsf.errors import DecodeError
from tsf.formats.files import Files
from tsf.formats.intake import Intake
from tsf.htypes.htype import Htype
from tsf.table.selection import Selection

FOLDER_KEY, SUFFIX = "tsf.schema", ".schema"


@dataclass(frozen=True)
class Schema:
    htypes: Mapping[str, Htype]
    infos: Mapping[str, Mapping[str, Any]]
    info: Mapping[str, Any]
    format: str
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else the format needs to read its own files exactly."""

    @classmethod
    def of(cls, selection: Selection, format: str, **notes: Any) -> "Schema":
        columns = selection.snapshot.columns
        kinds = {name: column.htype for name, column in columns.items()}
        infos = {name: column.info for name, column in columns.items()}
        return cls(kinds, infos, selection.snapshot.info, format, notes)

    @classmethod
    def beside(cls, files: Files, key: str | None = None) -> "Schema | None":
        """That of one file, or else of the folder."""
        key = key or files.only
        if key and files.has(key + SUFFIX):
            return cls.parse(files.read(key + SUFFIX).data, files.url(key + SUFFIX))
        if not files.has(FOLDER_KEY):
            return None
        schema = cls.parse(files.read(FOLDER_KEY).data, files.url(FOLDER_KEY))
        return schema if key is None or schema.notes.get("table", key) == key else None

    @classmethod
    def parse(cls, data: bytes, origin: str) -> "Schema":
        try:
            record = json.loads(data)
            kinds = {t["name"]: htypes.from_record(t["type"]) for t in record["tensors"]}
            infos = {t["name"]: dict(t["info"]) for t in record["tensors"]}
            return cls(kinds, infos, dict(record["info"]), record["format"], dict(record["notes"]))
        except (ValueError, TypeError, KeyError) as error:
            raise DecodeError(f"The tsf schema in {origin} is damaged: {error}") from None

    def to_bytes(self) -> bytes:
        tensors = [
            {"name": name, "type": htype.to_record(), "info": self.infos[name]}
            for name, htype in self.htypes.items()
        ]
        record = {"format": self.format, "tensors": tensors, "info": self.info, "notes": self.notes}
        return json.dumps(record).encode()

    def declare(self, intake: Intake, name: str) -> None:
        intake.declare(name, self.htypes[name], self.infos[name])

    def declare_all(self, intake: Intake) -> None:
        for name in self.htypes:
            self.declare(intake, name)
        intake.describe(self.info)
