"""Search and lookup, for datasets and views."""

from tsf.dataset.front import Front


class Searchable(Front):
    pass
