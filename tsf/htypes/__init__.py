"""Values to bytes and back: one class for each kind of sample."""

from collections.abc import Mapping
from typing import Any

from tsf.errors import SchemaError, ShapeError, UnsupportedError
from tsf.htypes import media
from tsf.htypes.bbox import BBox
from tsf.htypes.binary import Binary
from tsf.htypes.binary_mask import BinaryMask
from tsf.htypes.casting import as_array
from tsf.htypes.class_label import ClassLabel
from tsf.htypes.embedding import Embedding
from tsf.htypes.file import File
from tsf.htypes.generic import Generic
from tsf.htypes.htype import Htype
from tsf.htypes.image import Image, is_pil_image
from tsf.htypes.json import Json
from tsf.htypes.keypoints import Keypoints
from tsf.htypes.point_cloud import PointCloud
from tsf.htypes.polygon import Polygon
from tsf.htypes.segment_mask import SegmentMask
from tsf.htypes.text import Text
from tsf.htypes.undecided import Undecided

_BUILT_IN: tuple[type[Htype], ...] = (
    *(Generic, Image, ClassLabel, Text, Json, Binary, Embedding),
    *(BBox, BinaryMask, SegmentMask, Keypoints, Polygon, PointCloud),
    *media.HTYPES,
)
_HTYPES = {kind.name: kind for kind in _BUILT_IN}


def declare(name: str, **options: Any) -> Htype:
    """The htype that a user's arguments to `create_tensor` describe."""
    if not isinstance(name, str) or name not in _HTYPES:
        raise SchemaError(f"There is no htype {name!r}. Choose from {', '.join(_HTYPES)}.")
    return _HTYPES[name].declare(**options)


def infer(value: object) -> Htype:
    """The htype for a tensor that is known only by its first value."""
    if value is None:
        return Undecided()
    if isinstance(value, str):
        return Text.declare()
    if isinstance(value, bytes | bytearray | memoryview):
        return Binary.declare()
    if isinstance(value, File):
        return (media.htype_for(value) or (Image if value.format else Binary)).declare()
    if is_pil_image(value):
        return Image.declare()
    return Json.declare() if _holds_json(value) else Generic.declare()


def _holds_json(value: object) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, Mapping)
    if any(hasattr(item, "shape") and item.shape for item in value):
        return False
    try:
        return as_array(value).dtype.kind in "OU"
    except ShapeError:  # Nested lists of unequal lengths.
        return True


def from_record(record: Mapping[str, Any]) -> Htype:
    fields = dict(record)
    name = fields.pop("htype")
    if name == Undecided.name:
        return Undecided()
    if name not in _HTYPES:
        raise UnsupportedError(f"The dataset uses the htype {name!r}. Upgrade tsf to open it.")
    return _HTYPES[name].from_record(fields)
