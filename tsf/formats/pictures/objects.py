"""What COCO and YOLO share: pictures whose objects have classes, boxes and perhaps more."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsf import htypes
from tsf.errors import DecodeError, Error, SchemaError, ShapeError, located
from tsf.formats import cells
from tsf.formats.intake import Intake
from tsf.formats.pictures import naming
from tsf.formats.schema import Schema
from tsf.htypes import image_decoding, image_encoding
from tsf.htypes.bbox import BBox, convert_boxes
from tsf.htypes.class_label import ClassLabel
from tsf.htypes.file import File
from tsf.htypes.htype import Htype
from tsf.table.selection import Selection

Row = dict[str, Any]


@contextmanager
def records_checked() -> Iterator[None]:
    """Whatever a record lacks, or has of the wrong type, is the source's fault."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        if isinstance(error, Error):
            raise
        problem = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
        raise DecodeError(f"A record {problem}.") from None


def size_of(file: File) -> tuple[int, int]:
    height, width, _ = image_decoding.describe(file.data)[0]
    return height, width


class Arrivals:
    """Declares and adds a format's rows. If tsf exported them, they come back as they left."""

    def __init__(self, intake: Intake, schema: Schema | None, native: BBox) -> None:
        self._intake, self._schema, self._native = intake, schema, native
        self._names: Mapping[str, str] = schema.notes.get("tensors", {}) if schema else {}
        self._kept: set[str] = set()

    def declare(self, kinds: Mapping[str, Htype | str]) -> None:
        """Boxes always come in the format's convention, or in that of the tensor they join."""
        schema, intake = self._schema, self._intake
        self._kept = {role for role in kinds if schema is None or role in self._names}
        own = {self.name(role): kind for role, kind in kinds.items() if role in self._kept}
        intake.describe(schema.info if schema else {})
        for name in schema.htypes if schema else own:
            if name == self.name("boxes") and name in own:
                existing = intake.htype(name)
                info = schema.infos[name] if schema else None
                intake.declare(name, existing if isinstance(existing, BBox) else own[name], info)
            elif schema:
                schema.declare(intake, name)
                labels = schema.htypes[name]
                if name in own and isinstance(labels, ClassLabel) and labels.class_names:
                    intake.declare(name, own[name])  # The format's files say how they are numbered.
            else:
                intake.declare(name, own[name])

    def name(self, role: str) -> str:
        return self._names.get(role, role)

    def add(self, row: Row, size: tuple[int, int] | None, extras: Mapping[str, Any]) -> None:
        extras = dict(extras)
        if "boxes" in self._kept and extras.get(self.name("boxes")) is not None:
            row["boxes"] = extras.pop(self.name("boxes"))  # In the format's convention, too.
        named = {self.name(role): value for role, value in row.items() if role in self._kept}
        boxes, native = self._intake.htype(self.name("boxes")), self._native
        if isinstance(boxes, BBox) and named.get(self.name("boxes")) is not None:
            named[self.name("boxes")] = converted_boxes(row["boxes"], native, boxes, size)
        if schema := self._schema:
            named |= {name: cells.from_json(schema.htypes[name], v) for name, v in extras.items()}
        self._intake.add(named)


def boxes_htype(box_format: str, box_unit: str) -> BBox:
    """Doubles, which hold a file's decimals as its other readers do."""
    htype = htypes.declare("bbox", dtype="float64", box_format=box_format, box_unit=box_unit)
    assert isinstance(htype, BBox)
    return htype


def converted_boxes(boxes: Any, old: BBox, new: BBox, size: tuple[int, int] | None) -> NDArray[Any]:
    return convert_boxes(
        np.asarray(boxes, np.float64),
        box_format=old.box_format,
        box_unit=old.box_unit,
        to_format=new.box_format,
        to_unit=new.box_unit,
        image_shape=size,
    )


_ROLES = {
    "boxes": "bbox",
    "labels": "class_label",
    "masks": "binary_mask",
    "keypoints": "keypoints",
    "polygons": "polygon",
}
_BY_NAME = {"iscrowd": "generic", "image_id": "generic", "captions": "json", "coco": "json"}
_BY_NAME |= {"paths": "text", "split": "text"}


@dataclass(frozen=True)
class Departures:
    """A selection's tensors by the roles that a format has for them. The others are extras."""

    selection: Selection
    tensors: dict[str, str]
    schema: Schema

    @classmethod
    def of(cls, selection: Selection, format: str, roles: Collection[str]) -> "Departures":
        columns = selection.snapshot.columns
        tensors = {"images": naming.main_tensor(selection, format)}
        for role in roles:
            if role in _ROLES and (name := naming.tensor_of(selection, _ROLES[role], role)):
                tensors[role] = name
            elif role in columns and columns[role].htype.name == _BY_NAME.get(role):
                tensors[role] = role
        if "boxes" not in tensors and "boxes" in columns:
            raise SchemaError(
                "The tensor 'boxes' does not say how its boxes are meant. Give it htype='bbox'."
            ).at(dataset=selection.snapshot.url)
        if not tensors.keys() & {"boxes", "masks", "polygons", "keypoints"}:
            tensors.pop("labels", None)  # They are the pictures', not their objects'.
        return cls(selection, tensors, Schema.of(selection, format, tensors=tensors))

    def htype(self, role: str) -> Any:
        return self.schema.htypes.get(self.tensors.get(role, ""))

    @cached_property
    def most_keypoints(self) -> int:
        column = self.selection.snapshot.columns[self.tensors["keypoints"]]
        return (self.selection.bounds(column).greatest or (0, 0))[1]

    def rows(self) -> Iterator[tuple[int, Row, Row]]:
        """Each one's number, its values by role, and its extras as JSON data."""
        names = set(self.tensors.values())
        for number, row in enumerate(cells.rows_of(self.selection)):
            by_role = {role: row[name] for role, name in self.tensors.items()}
            rest = {n: v for n, v in row.items() if (v is None) == (n in names)}
            extras = {name: cells.to_json(self.schema.htypes[name], v) for name, v in rest.items()}
            if by_role["images"] is not None and by_role["images"].format == "npy":
                pixels = image_decoding.decode(by_role["images"].data)
                by_role["images"] = File(image_encoding.encode(pixels, "png"))
            if by_role.get("labels") is not None and by_role["labels"].ndim != 1:
                self.keep("labels", by_role, extras)
                labels = by_role.pop("labels")  # One for the whole picture is each object's.
                shape = labels.size if labels.ndim else self._most_objects(by_role)
                by_role["labels"] = np.resize(labels, shape)
            by_role["folder"] = naming.split_of(row, self.schema.htypes)
            yield number, by_role, extras

    def keep(self, role: str, row: Row, extras: Row) -> None:
        """For a value that the format's own fields would not give back exactly."""
        extras[self.tensors[role]] = cells.to_json(self.htype(role), row[role])

    def _most_objects(self, row: Row) -> int:
        return max((len(row[role]) for role in _ROLES if row.get(role) is not None), default=0)

    def count_objects(self, row: Row) -> int:
        counts = {role: len(row[role]) for role in _ROLES if row.get(role) is not None}
        if len(set(counts.values())) > 1:
            raise ShapeError(f"An object needs one of each, but the row has {counts}.")
        return max(counts.values(), default=0)

    @contextmanager
    def at(self, number: int) -> Iterator[None]:
        selection = self.selection
        with located(dataset=selection.snapshot.url, row=int(selection.positions[number])):
            yield
