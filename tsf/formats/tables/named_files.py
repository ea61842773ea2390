"""Columns that name files of pictures or other media."""

import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from tsf.errors import DecodeError, NotFoundError
from tsf.formats.files import Files, inside
from tsf.formats.media_files import kind_by_name
from tsf.formats.options import Options
from tsf.htypes.file import File, read

_TRIED_NAMES = 20


@dataclass(frozen=True)
class NamedFiles:
    """A table in a file may name only what lies in its folder, or in `root`.

    `files` is None for a table in memory, which the user made, and which may name any local path.
    """

    files: Files | None
    folder: str = ""

    @classmethod
    def of(cls, files: Files | None, key: str, options: Options) -> "NamedFiles":
        if options.root is not None:
            return cls(Files.at(options.root, files.options if files else None))
        return cls(files, posixpath.dirname(key))

    def read(self, name: object) -> File:
        if not isinstance(name, str):
            raise DecodeError(f"{name!r} is not the name of a file.")
        name = name.strip()
        if self.files is None:
            if "://" in name:
                raise DecodeError(f"{name!r} is not local. Give its folder as root=.")
            return read(name)
        keys = self._keys(name)
        if not keys:
            raise DecodeError(
                f"{name!r} lies outside {self.files.url('')}. Allow a folder that holds it with "
                "root=, or keep the names with types={column: 'text'}."
            )
        for key in keys:
            try:
                return self.files.read(key)
            except NotFoundError:
                continue
        raise NotFoundError(f"There is no file {self.files.url(keys[0])!r}.")

    def seems_to_exist(self, name: str) -> bool:
        """One outside the folder counts, so that the user is told of it."""
        if self.files is None:
            return os.path.isfile(os.path.expanduser(name))
        if keys := self._keys(name):
            return any(map(self.files.has, keys))
        path = os.path.join(self.files.root, self.folder, name)
        return self.files.is_local and os.path.isfile(path)

    def _keys(self, name: str) -> list[str]:
        assert self.files is not None
        if key := self.files.key_of(name):
            return [key]
        if inside(posixpath.join(self.folder, name.replace("\\", "/"))) is None:
            return []
        folders = dict.fromkeys([self.folder, "", posixpath.join(self.folder, "images")])
        return [key for folder in folders if (key := inside(posixpath.join(folder, name)))]


class FirstNames:
    """Watches a column's text, for whether all of it could name media files."""

    def __init__(self) -> None:
        self._names: list[str] | None = []

    def see(self, values: Iterable[str]) -> None:
        for value in map(str.strip, values):
            if self._names is None or not kind_by_name(value):
                self._names = None
                return
            if len(self._names) < _TRIED_NAMES:
                self._names.append(value)

    def kind(self, named: NamedFiles) -> str | None:
        """The column's htype, if it names files that exist."""
        found = (n for n in self._names or () if "://" not in n and named.seems_to_exist(n))
        return next(map(kind_by_name, found), None)

    @property
    def is_ruled_out(self) -> bool:
        return self._names is None
