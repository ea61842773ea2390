"""The one spelling of a link's URL, which holds no secret and means only what it seems to."""

import os
import re
from urllib.parse import unquote

from tsf.errors import SchemaError
from tsf.storage.local import path_of_file_url

MAX_URL_LENGTH = 4096

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
_CHAIN = re.compile(r"[\w+.-]+::|[\w+.-]+://.*::", re.DOTALL)
_SECRET = re.compile(r"\?|^[^/]*@|^[^/\[]*:(?!\d+/).*@")  # A password may hold a slash.
_UNPRINTABLE = re.compile("[\x00-\x1f\ud800-\udfff]")


def is_local(url: str) -> bool:
    """For a canonical URL, or a part of one."""
    return not _URL.match(url)


def canonical(url: str | os.PathLike[str]) -> str:
    """An absolute path, or `protocol://place`. A refusal never quotes what may be a secret."""
    if not isinstance(url, str | os.PathLike) or not isinstance(text := os.fspath(url), str):
        raise SchemaError(f"A link is a path or a URL, not a {type(url).__name__}.")
    if not 0 < len(text) <= MAX_URL_LENGTH or _UNPRINTABLE.search(text):
        raise SchemaError(f"A link's URL is 1 to {MAX_URL_LENGTH} printable characters.")
    if _CHAIN.match(text):
        raise SchemaError("A link names one place, so its URL cannot chain others with '::'.")
    parts = _URL.fullmatch(text)
    if parts is None:
        return _absolute(text)
    protocol, place = parts[1].lower(), parts[2]
    if protocol in ("file", "local"):
        return _absolute(path_of_file_url(place))
    if _SECRET.search(place) or (protocol.startswith("http") and "#" in place):
        raise SchemaError(
            "A link stores no credentials, so its URL has no user, password, query or signature. "
            "Give them as storage options instead, with allow_links={place: options}."
        )
    if "//" in place or any(part.partition(";")[0] in (".", "..") for part in _segments(place)):
        raise SchemaError("No part of a link's URL may be empty, '.' or '..'.")
    return f"{'s3' if protocol == 's3a' else protocol}://{place}"


def lies_in(url: str, place: str) -> bool:
    """By whole parts, so that `s3://bucket-2` is not in `s3://bucket`."""
    separator = os.sep if is_local(place) else "/"
    return url == place or url.startswith(place.rstrip(separator) + separator)


def _absolute(path: str) -> str:
    """Past a symbolic link, `..` does not undo the part before it."""
    if not path or _UNPRINTABLE.search(path):
        raise SchemaError("A link's path is empty, or is not printable.")
    path = os.path.expanduser(path)
    return os.path.realpath(path) if ".." in re.split(r"[/\\]", path) else os.path.abspath(path)


def _segments(place: str) -> list[str]:
    """As any server might see them."""
    while (decoded := unquote(place)) != place:
        place = decoded
    return re.split(r"[/\\#]", place)
