"""Where a handle may follow links. A dataset has no say in it: only the handle's user has."""

import os
import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from tsf.errors import NotFoundError, SchemaError, StorageError
from tsf.storage import Store, open_store
from tsf.storage.link_urls import canonical, is_local, lies_in
from tsf.storage.local import LocalStore

Options = Mapping[str, Any]
Place = str | os.PathLike[str]
AllowLinks = Place | Iterable[Place] | Mapping[Any, Options | None]
"""Folders or URL prefixes, perhaps each with its storage options."""

# A redirect would reach a host that nobody allowed. To aiohttp, 1 means none.
_HTTP_OPTIONS = {"max_redirects": 1}


class LinkPlaces:
    def __init__(
        self, allowed: AllowLinks | None = None, s3_options: Options | None = None
    ) -> None:
        """`s3_options` serve the links to S3 whose place has no options of its own."""
        if isinstance(allowed, str | os.PathLike):
            allowed = [allowed]
        if not isinstance(allowed, Iterable | None):
            raise SchemaError("allow_links takes a list of folders or URL prefixes.")
        given = allowed if isinstance(allowed, Mapping) else dict.fromkeys(allowed or ())
        places = {canonical(place): options for place, options in given.items()}
        self._places = dict(sorted(places.items(), key=lambda item: -len(item[0])))
        self._real_folders = [os.path.realpath(place) for place in places if is_local(place)]
        self._s3_options = s3_options
        self._own: set[str] = set()
        self._stores: dict[tuple[str, str | None], Store] = {}
        self.remote = any(map(_is_remote, places))
        """Whether following a link may wait on a network."""

    def __getstate__(self) -> dict[str, Any]:
        """Copies, since another thread may be adding to them."""
        return vars(self) | {"_own": self._own.copy(), "_stores": self._stores.copy()}

    def allow_own(self, url: str) -> None:
        """The user has linked this file. That file, and no other, is allowed from now."""
        self._own.add(url)
        self.remote |= _is_remote(url)

    def fetch_own(self, url: str) -> bytes:
        """Reads a file that the user is linking."""
        self.allow_own(url)
        store, key = self.locate(url)
        try:
            return store.get(key)
        except NotFoundError:
            raise NotFoundError(f"There is no file {url!r} to link.") from None

    def locate(self, url: str) -> tuple[Store, str]:
        """The file's store and key. Unless it is allowed, nothing there is touched."""
        return self._on_disk(url) if is_local(url) else self._at_url(url)

    def _on_disk(self, url: str) -> tuple[Store, str]:
        path = url
        if url not in self._own:
            places = [*filter(is_local, self._places), *self._real_folders]
            if not any(lies_in(url, place) for place in places) or not _is_canonical(url):
                raise _refusal(url, os.path.dirname(url))
            path = os.path.realpath(url)
            if not any(lies_in(path, folder) for folder in self._real_folders):
                raise _refusal(url, os.path.dirname(path))
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device may never end.
            raise StorageError(f"The link {url!r} is not to a regular file.")
        folder, name = os.path.split(path)
        return LocalStore(folder), name

    def _at_url(self, url: str) -> tuple[Store, str]:
        place = next((p for p in self._places if not is_local(p) and lies_in(url, p)), None)
        if url not in self._own and (place is None or not _is_canonical(url)):
            raise _refusal(url, posixpath.dirname(url))
        protocol, _, rest = url.partition("://")
        host, _, key = rest.partition("/")
        if not key:
            host, key = "", host
        root = f"{protocol}://{host}/" if host else f"{protocol}://"
        store = self._stores.get((root, place))
        if store is None:
            options = None if place is None else self._places[place]
            if protocol == "s3" and options is None:
                options = self._s3_options
            elif protocol in ("http", "https"):
                options = {**_HTTP_OPTIONS, **(options or {})}
            store = self._stores.setdefault((root, place), open_store(root, options))
        return store, key


def _is_remote(url: str) -> bool:
    return not is_local(url) and not url.startswith("memory://")


def _is_canonical(url: str) -> bool:
    with suppress(SchemaError):
        return canonical(url) == url
    return False


def _refusal(url: str, place: str) -> StorageError:
    return StorageError(
        f"The sample is a link to {url!r}, which this handle may not read. If you trust the "
        f"dataset with that place, open it with allow_links=[{place!r}]."
    )
