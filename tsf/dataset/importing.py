"""`tsf.import_from`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from tsf import dataset
from tsf.dataset.dataset import Dataset
from tsf.errors import AlreadyExistsError, SchemaError
from tsf.formats import catalog
from tsf.formats.files import Files
from tsf.formats.intake import Intake
from tsf.formats.options import Options
from tsf.formats.tables import frames, huggingface
from tsf.storage import open_store
from tsf.storage.redact import redact

_NAMED_IN_WARNING = 10

Read = Callable[[Options, Intake], None]


def import_from(
    source: Any,
    url: str | os.PathLike[str],
    format: str | None = None,
    *,
    append: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    types: Mapping[str, str] | None = None,
    root: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    missing: Sequence[str] | None = None,
    source_options: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    single_writer: bool = False,
) -> Dataset:
    """Makes a dataset of a file, a folder, a DataFrame, or an Arrow or Hugging Face table.

    It is one commit, whose metadata says what came from where, and lists what was left out.
    `types` maps columns to htypes or dtypes, and `root` is where the files that they name lie.
    """
    if on_error not in ("raise", "skip"):
        raise SchemaError(f"on_error is 'raise' or 'skip', not {on_error!r}.")
    root = None if root is None else os.fspath(root)
    options = Options(
        types or {}, root, encoding, delimiter, header_row, decimal, date_format, missing
    )
    place = open_store(url, storage_options).url
    origin, format, read = _reader(source, format, source_options, place)
    access: dict[str, Any] = {"storage_options": storage_options, "single_writer": single_writer}
    is_new = not dataset.exists(url, storage_options=storage_options)
    ds = dataset.create(url, **access) if is_new else dataset.open(url, **access)
    if not (is_new or append) and any(ds.branches.values()):  # A killed import leaves no commit.
        error = AlreadyExistsError("There is a dataset here. To add to it, pass append=True.")
        raise error.at(dataset=place)
    try:
        with ds._workspace.editing() as draft:
            intake = Intake(draft, skips=on_error == "skip")
            read(options, intake)
        if unknown := options.types.keys() - intake.declared:
            raise SchemaError(f"types names {min(unknown)!r}, but the source has no such column.")
        intake.report(1, 1)
        ds.commit(f"Import {intake.rows:,} rows from {origin}", _metadata(origin, format, intake))
    except BaseException:
        ds.reset()
        if is_new and not any(ds.branches.values()):
            dataset.delete(url, storage_options=storage_options)
        raise
    for message in [*intake.warnings, *_about_skipped(intake)]:
        warnings.warn(message, stacklevel=2)
    return ds


def _reader(
    source: Any, format: str | None, source_options: Mapping[str, Any] | None, destination: str
) -> tuple[str, str, Read]:
    """How the source is to be named, its format, and the call that reads it."""
    if format is not None:
        catalog.named(format)
    if isinstance(source, str | os.PathLike):
        files = Files.at(os.fspath(source), source_options, destination)
        format = format or catalog.detect(files)
        origin = redact(files.url(files.only or ""), os.fspath(source), source_options or {})
        return origin, format, partial(catalog.named(format).read, files)
    origin = f"a {type(source).__name__}"
    if huggingface.is_object(source):
        return origin, "huggingface", partial(huggingface.read_object, source)
    if frames.is_frame(source):
        return origin, "table", partial(frames.read, source)
    raise SchemaError(
        "A source is a path, a URL, a DataFrame, an Arrow table or a Hugging Face dataset, "
        f"not {origin}."
    )


def _metadata(origin: str, format: str, intake: Intake) -> dict[str, Any]:
    return {
        "source": origin,
        "format": format,
        "rows": intake.rows,
        "skipped": intake.skipped.listed,
        "skipped_count": intake.skipped.count,
        "ignored": intake.ignored.listed,
        "ignored_count": intake.ignored.count,
    }


def _about_skipped(intake: Intake) -> list[str]:
    if not intake.skipped.count:
        return []
    lines = [f"{i['source']}: {i['reason']}" for i in intake.skipped.listed[:_NAMED_IN_WARNING]]
    head = f"The import left out {intake.skipped.count:,}, listed in the commit's metadata:"
    return ["\n  ".join([head, *lines])]
