"""The files that together make a table, and what their paths say about their rows."""

from collections.abc import Collection, Iterable
from urllib.parse import unquote

from tsf.errors import DecodeError, NotFoundError
from tsf.formats.files import Files, readable, suffix_of
from tsf.formats.intake import Intake
from tsf.formats.media_files import kind_by_name
from tsf.formats.schema import SUFFIX
from tsf.formats.splits import split_in
from tsf.limits import MAX_TENSORS


def parts_of(files: Files, suffixes: Collection[str], intake: Intake) -> list[str]:
    if files.only is not None:
        return [files.only]
    parts = []
    for key in files.walk():
        if suffix_of(key) in suffixes:
            parts.append(key)
        elif not (kind_by_name(key) or key.endswith((SUFFIX, ".npy"))):
            intake.ignored.add(files.url(key), "It is not one of the table's files.")
    if not parts:
        raise NotFoundError(f"{files.url('')} holds no {' or '.join(suffixes)} file.")
    return parts


def check_width(columns: int) -> None:
    if columns > MAX_TENSORS:
        raise DecodeError(f"{columns:,} columns is over the limit of {MAX_TENSORS:,} tensors.")


def implied_by(files: Files, key: str, columns: Iterable[str], intake: Intake) -> dict[str, str]:
    """Declares and gives the split, and folders such as `year=2024`, unless columns say them."""
    if files.only is not None:
        return {}
    folders = [readable(folder).partition("=") for folder in key.split("/")[:-1]]
    implied = {unquote(name): unquote(value) for name, _, value in folders if name and value}
    if "split" not in implied and (split := split_in(key)):
        implied["split"] = split
    for name in columns:
        implied.pop(name, None)
    for name in implied:
        intake.declare(name, intake.htype(name) or "text")
        intake.with_classes(name, [implied[name]])
    return implied
