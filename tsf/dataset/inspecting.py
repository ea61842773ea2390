"""The quality report, for datasets and views."""

from tsf.dataset.front import Front


class Inspectable(Front):
    pass
