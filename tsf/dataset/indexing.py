"""A dataset's methods that make and drop indexes."""

from tsf.dataset.versions import Versioned


class Indexed(Versioned):
    pass
