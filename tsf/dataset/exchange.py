"""The fronts of import and export."""

from tsf.dataset.source import Source


class Exportable:
    _source: Source
