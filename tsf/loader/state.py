"""A loader's position as plain JSON data: a few numbers, the same on every rank."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from tsf.errors import ConflictError, UnsupportedError
from tsf.loader.feed import Feed
from tsf.loader.order import Layout
from tsf.loader.planner import Progress

_VERSION = 1


class State(NamedTuple):
    layout: Layout
    progress: Progress
    sampler: str
    """The identity of the order, which matters only in the middle of an epoch."""

    def to_dict(self, feed: Feed) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "commit": feed.commit(),
            "data": feed.identity(),
            **self.progress._asdict(),
            **asdict(self.layout),
            "sampler": self.sampler,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], feed: Feed) -> "State":
        try:
            if saved["version"] > _VERSION:
                raise UnsupportedError("The state comes from a newer tsf. Upgrade to load it.")
            layout = Layout(**{field.name: saved[field.name] for field in fields(Layout)})
            state = cls(layout, Progress(saved["epoch"], saved["consumed"]), saved["sampler"])
            data, commit = saved["data"], saved["commit"]
            sizes = layout.lanes, layout.lane_batch, layout.span, layout.window
            if not all(type(number) is int for number in (*sizes, *state.progress, layout.seed)):
                raise TypeError("a number is no int")
            if min(sizes) < 1 or min(state.progress) < 0:
                raise TypeError("a number is out of range")
        except (KeyError, TypeError) as error:
            raise ValueError(f"This is not what a loader's state_dict() gives: {error!r}") from None
        if data != feed.identity():
            raise StateError(
                f"The state is for {data} at commit {commit}, but this loader has "
                f"{feed.identity()} at commit {feed.commit()}. Take the same rows from "
                "tsf.open(url, version=state['commit']). If the commits are equal, the views "
                "differ, or one of them has uncommitted changes."
            )
        return state


class StateError(ConflictError, ValueError):
    """A state that belongs to another loader."""
