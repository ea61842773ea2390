"""A dataset's methods that make and drop indexes."""

from typing import Literal

from tsf.dataset.source import edit
from tsf.dataset.versions import Versioned
from tsf.query.indexes import building
from tsf.query.indexes.building import IndexInfo

Kind = Literal["key", "text", "cosine", "l2", "dot"]


class Indexed(Versioned):
    @property
    def indexes(self) -> list[IndexInfo]:
        """This version's indexes, and how far behind each is."""
        return building.described(self._source.selection().snapshot)

    def create_index(self, name: str, *, kind: Kind | None = None) -> None:
        """Indexes a tensor or, run again, the rows that were written since. `commit` keeps it.

        By default vectors get a `"cosine"` index; text gets a `"text"` index for `search` and a
        `"key"` index for `lookup`; and numbers, labels and bytes get a `"key"` index.
        """
        with self._workspace.editing() as draft:
            building.create(draft, name, kind)

    def drop_index(self, name: str, *, kind: Kind | None = None) -> None:
        """Drops a tensor's indexes, or the one of a kind. Earlier versions keep theirs."""
        edit(self._source, lambda snapshot: building.dropped(snapshot, name, kind))
