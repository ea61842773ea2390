"""The viewer and notebooks' HTML, for datasets and views."""

from tsf.dataset.front import Front


class Viewable(Front):
    pass
