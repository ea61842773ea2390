"""Vectors. Declare `shape=(D,)` to hold them all to one length."""

from dataclasses import dataclass

from tsf.htypes.coordinates import Coordinates


@dataclass(frozen=True)
class Embedding(Coordinates):
    name = "embedding"
    layout = "one vector, (D,)"
    lengths = (None,)
