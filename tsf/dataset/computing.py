"""A dataset's methods for tensors that are computed from others."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from tsf.compute.engines import Engine
from tsf.compute.lineage import Lineage, lineage_of
from tsf.compute.running import ComputeReport, Request, compute
from tsf.dataset.progress_bar import progress_shown
from tsf.dataset.versions import Versioned


class Computing(Versioned):
    def compute(
        self,
        name: str,
        fn: Callable[[dict[str, Any]], Any] | type,
        inputs: str | Iterable[str],
        *,
        num_workers: int = 0,
        engine: Literal["local", "ray"] = "local",
        version: str | int | None = None,
        batch_size: int | None = None,
        commit_every: float | None = None,
        progress: bool | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> ComputeReport:
        """Fills a tensor by `fn(batch)`, which takes a dict of columns and gives a value a row.

        It does only the rows that are new, or whose inputs have changed since they were computed,
        or that were computed under another `version`. It creates the tensor if need be, and
        commits at intervals. A class is made once in each worker, and its instance is called.
        """
        runner = Engine(engine, num_workers, ray_options)
        is_many = isinstance(inputs, Iterable) and not isinstance(inputs, str)
        names: list[Any] = list(inputs) if is_many else [inputs]
        request = Request(name, fn, names, version, batch_size, commit_every)
        with self._workspace.aside("compute") as workspace, progress_shown(progress):
            return compute(workspace, request, runner)

    def lineage(self, name: str) -> Lineage:
        """What last filled a tensor, from what and at which commit, and how many rows are stale."""
        return lineage_of(self._workspace.repository, self._workspace.draft.snapshot, name)
