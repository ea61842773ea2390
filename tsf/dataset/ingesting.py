"""A dataset's method that adds rows in parallel."""

from tsf.dataset.versions import Versioned


class Ingesting(Versioned):
    pass
