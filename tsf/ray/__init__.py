"""A source and a sink for Ray Data. Importing this package imports Ray."""

from tsf.extras import require

require("ray.data", "ray")

from tsf.ray.sink import Sink  # noqa: E402
from tsf.ray.source import Source  # noqa: E402

__all__ = ["Sink", "Source"]
