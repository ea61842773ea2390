"""A dataset's method that adds rows in parallel."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from tsf.compute.engines import Engine
from tsf.compute.ingest import Ingest, IngestReport, Request
from tsf.dataset.progress_bar import progress_shown
from tsf.dataset.versions import Versioned


class Ingesting(Versioned):
    def ingest(
        self,
        items: Iterable[Any],
        fn: Callable[[Any], Any],
        *,
        num_workers: int = 0,
        engine: Literal["local", "ray"] = "local",
        job: str | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        commit_every: float | None = None,
        message: str | None = None,
        progress: bool | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> IngestReport:
        """Adds and commits the row, rows or None that `fn` makes of each item, in their order.

        It is one commit, or none. A run named by `job` commits at intervals instead, and when it
        is run again with the same items it goes on from there.
        """
        runner = Engine(engine, num_workers, ray_options)
        request = Request(items, fn, runner, job, on_error, commit_every, message)
        with self._workspace.aside("ingest") as workspace, progress_shown(progress):
            report, cautions = Ingest(workspace, request).run()
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        return report
