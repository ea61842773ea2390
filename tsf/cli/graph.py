"""Draws how commits branch and merge, in the margin of a log."""

from collections.abc import Iterator, Sequence


class Graph:
    """Each lane waits for one commit. Commits must come before their parents."""

    def __init__(self) -> None:
        self._lanes: list[str] = []

    def beside(self, commit_id: str, parents: Sequence[str], lines: list[str]) -> Iterator[str]:
        if commit_id not in self._lanes:
            self._lanes.append(commit_id)
        at = self._lanes.index(commit_id)
        while commit_id in self._lanes[at + 1 :]:
            yield self._join(self._lanes.index(commit_id, at + 1), at)
        before, after = self._lanes[:at], self._lanes[at + 1 :]
        yield " ".join([*"|" * len(before), "*", *"|" * len(after), lines[0]])
        if len(parents) > 1:
            yield "| " * len(before) + "|\\" + " \\" * len(after)
        elif not parents and after:
            yield "| " * len(before) + " /" * len(after)
        self._lanes = [*before, *parents, *after]
        for line in lines[1:]:
            yield ("| " * len(self._lanes) or "  ") + line

    def _join(self, lane: int, into: int) -> str:
        """Ends a lane in one to its left, passing under those between."""
        del self._lanes[lane]
        crossing = "|_" * (lane - into - 1)
        return "| " * into + crossing + "|/" + " /" * (len(self._lanes) - lane)
