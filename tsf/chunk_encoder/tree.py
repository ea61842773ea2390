"""A copy-on-write tree of runs. An edit makes new pages along its paths and shares the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tsf.chunk_encoder import pages
from tsf.chunk_encoder.pack import Pack
from tsf.chunk_encoder.pages import Branch, Node, Page
from tsf.chunk_encoder.reader import Reader
from tsf.chunk_encoder.records import Ints, sorting_order
from tsf.chunk_encoder.runs import Runs

END = 2**63 - 1
"""Beyond every key."""


class Reach(NamedTuple):
    """The keys that belong to a page: from `low` up to `high`."""

    low: int
    high: int


LeafEdit = Callable[[Runs, Reach, slice], Runs]
"""Takes a leaf, its reach, and which of the edit's ranges touch it; returns the new runs."""


@dataclass(frozen=True)
class Tree(ABC):
    """Runs in order of a key, which is a row's position or its id, as the subclass says."""

    reader: Reader
    root: Node | None = None

    @abstractmethod
    def _first_keys(self, page: Page, low: int) -> Ints:
        """The first key of each entry of a page whose reach starts at `low`."""

    def __len__(self) -> int:
        return self.root.count if self.root else 0

    def saved(self, pack: Pack) -> Self:
        if self.root is None:
            return self
        return replace(self, root=pages.save(self.root, pack, self.reader, root=True))

    def to_record(self) -> list[Any] | None:
        return self.root.to_record() if self.root else None

    @classmethod
    def from_record(cls, reader: Reader, record: list[Any] | None) -> Self:
        return cls(reader, Node.from_record(record) if record else None)

    def _leaf_of(self, root: Node, key: int) -> tuple[Runs, int]:
        """The leaf that one key belongs to, and the start of its reach."""
        page, low = pages.load_one(root, self.reader), 0
        while isinstance(page, Branch):
            firsts = self._first_keys(page, low)
            child = max(0, int(firsts.searchsorted(key, "right")) - 1)
            page, low = pages.load_one(page.children[child], self.reader), int(firsts[child])
        return page, low

    def _leaves_of(self, keys: Ints) -> Iterator[tuple[Runs, int, Ints | slice]]:
        """Each leaf that keys belong to, the start of its reach, and which keys those are.

        The tree is walked a level at a time, so that a level's pages load in parallel.
        """
        if self.root is None or not len(keys):
            return
        root = pages.load_one(self.root, self.reader)
        if isinstance(root, Runs):
            yield root, 0, slice(None)
            return
        level = [(self.root, 0, sorting_order(keys))]
        while level:
            below = []
            loaded = pages.load([node for node, _, _ in level], self.reader)
            for page, (_, low, which) in zip(loaded, level, strict=True):
                if isinstance(page, Runs):
                    yield page, low, which
                    continue
                firsts = self._first_keys(page, low)
                cuts = np.r_[0, keys[which].searchsorted(firsts[1:]), len(which)]
                for i in np.flatnonzero(np.diff(cuts)).tolist():
                    below.append((page.children[i], int(firsts[i]), which[cuts[i] : cuts[i + 1]]))
            level = below

    def _edited(self, root: Node, starts: Ints, stops: Ints, edit: LeafEdit) -> Self:
        """Applies `edit` to each leaf that the ascending, disjoint ranges of keys touch."""

        def rewrite(page: Page, reach: Reach, touching: slice) -> list[Node]:
            if isinstance(page, Runs):
                return pages.leaves_for(edit(page, reach, touching))
            edges = np.r_[reach.low, self._first_keys(page, reach.low)[1:], reach.high]
            firsts, lasts = stops.searchsorted(edges[:-1], "right"), starts.searchsorted(edges[1:])
            touched = np.flatnonzero(firsts < lasts).tolist()
            loaded = pages.load([page.children[i] for i in touched], self.reader)
            children = [[child] for child in page.children]
            for i, child in zip(touched, loaded, strict=True):
                child_reach = Reach(int(edges[i]), int(edges[i + 1]))
                children[i] = rewrite(child, child_reach, slice(firsts[i], lasts[i]))
            return pages.branches_for([node for nodes in children for node in nodes])

        page = pages.load_one(root, self.reader)
        return self._over(rewrite(page, Reach(0, END), slice(None)))

    def _over(self, nodes: list[Node]) -> Self:
        """A tree of just the height that these nodes need."""
        while len(nodes) > 1:
            nodes = pages.branches_for(nodes)
        while nodes and isinstance(page := nodes[0].page, Branch) and len(page.children) == 1:
            nodes = list(page.children)
        return replace(self, root=nodes[0] if nodes else None)
