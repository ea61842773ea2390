"""SQL, for datasets and views."""

from tsf.dataset.front import Front


class Queryable(Front):
    pass
