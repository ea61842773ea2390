"""Encoded files on their way into a dataset."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tsf.errors import NotFoundError, StorageError
from tsf.storage import Bytes, Store, open_store
from tsf.storage.local import path_of_file_url

_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<webp>RIFF....WEBP)|(?P<gif>GIF8[79]a)"
    rb"|(?P<tiff>II[*+]\x00|MM\x00[*+])|(?P<bmp>BM.{12}[\x0c-\x7c]\x00)|(?P<npy>\x93NUMPY)",
    re.DOTALL,
)


def format_of(data: Bytes) -> str | None:
    match = _SIGNATURES.match(data)
    return match.lastgroup if match else None


@dataclass(frozen=True, repr=False)
class File:
    """What `tsf.read` returns: a file's bytes, to be stored as they are."""

    data: bytes
    path: str | None = None

    @property
    def format(self) -> str | None:
        """Such as `"jpeg"`, going by the bytes and not by the name. None if unknown."""
        return format_of(self.data)

    def __repr__(self) -> str:
        return f"File({self.path or '<bytes>'!r}, format={self.format!r}, size={len(self.data)})"


@lru_cache(maxsize=16)
def _store(url: str, endpoint: str | None) -> Store:
    """A client takes far longer to build than a file to fetch. It is tied to its endpoint."""
    return open_store(url)


def read(path_or_bytes: str | os.PathLike[str] | Bytes) -> File:
    """An encoded file, given by its path, URL or bytes, to be stored byte for byte."""
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        return File(bytes(path_or_bytes))
    path = os.fspath(path_or_bytes)
    protocol, is_url, place = path.partition("://")
    if is_url and protocol != "file":
        root, _, key = place.partition("/") if protocol == "s3" else place.rpartition("/")
        store = _store(f"{protocol}://{root}", os.environ.get("AWS_ENDPOINT_URL"))
        return File(store.get(key), f"{store.url}/{key}")
    path = path_of_file_url(place) if is_url else path
    try:
        return File(Path(path).expanduser().read_bytes(), path)
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path!r}.") from None
    except OSError as error:
        raise StorageError(f"Cannot read {path!r}: {error.strerror}.") from error
