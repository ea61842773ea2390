"""The way out of tsf, for datasets and views."""

import os
from collections.abc import Mapping
from typing import Any

from tsf.dataset.front import Front
from tsf.formats import catalog
from tsf.formats.target import staged


class Exportable(Front):
    def export(
        self,
        path: str | os.PathLike[str],
        format: str,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes all the rows and tensors in a format that `tsf.import_from` reads back.

        `path` is a new or empty folder or, if it ends as the format's files do, one new file.
        """
        chosen = catalog.named(format)
        with staged(os.fspath(path), chosen.suffixes, storage_options) as target:
            chosen.write(self._source.selection(), target)
