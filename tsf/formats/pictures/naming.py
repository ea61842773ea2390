"""The names that exported pictures and other media get."""

import posixpath
from collections.abc import Callable, Mapping
from typing import Any

from tsf.errors import SchemaError
from tsf.formats.media_files import TENSOR_NAMES, kind_by_name, suffix_for
from tsf.formats.target import safe_name, safe_path
from tsf.htypes.file import File
from tsf.htypes.htype import Htype
from tsf.table.selection import Selection


def tensor_of(selection: Selection, htype: str, usual_name: str) -> str | None:
    """The one with the usual name, or else the first of that htype."""
    names = [name for name, c in selection.snapshot.columns.items() if c.htype.name == htype]
    return usual_name if usual_name in names else next(iter(names), None)


def main_tensor(selection: Selection, format: str) -> str:
    kinds = TENSOR_NAMES if format == "folder" else {"image": "images"}
    for htype, usual_name in kinds.items():
        if name := tensor_of(selection, htype, usual_name):
            return name
    error = SchemaError(f"The format {format!r} needs a tensor of the htype {' or '.join(kinds)}.")
    raise error.at(dataset=selection.snapshot.url)


def split_of(row: Mapping[str, Any], htypes: Mapping[str, Htype]) -> str | None:
    """As a folder's name."""
    split, names = row.get("split"), getattr(htypes.get("split"), "class_names", ())
    if names and getattr(split, "ndim", 1) == 0:
        split = names[int(row["split"])]
    return safe_name(split) if isinstance(split, str) else None


def file_name(path: object, number: int, file: File, is_taken: Callable[[str], bool]) -> str:
    """The path that the file came from where that will do, and otherwise the row's number."""
    numbered = f"{number:09}{suffix_for(file)}"
    name = safe_path(path) if isinstance(path, str) else numbered
    if not kind_by_name(name):
        name = posixpath.splitext(name)[0] + suffix_for(file)
    while is_taken(name):
        name = f"{number:09}_{posixpath.basename(name)[-100:]}"
    return name
