"""The viewer and notebooks' HTML, for datasets and views."""

import sys
import webbrowser

from tsf.dataset.front import Front
from tsf.dataset.source import Live
from tsf.dataset.summary import describe_tensors
from tsf.version_control.refs import Refs
from tsf.viewer import viewer
from tsf.viewer.viewer import QUERY_MEMORY, QUERY_SECONDS, Viewer
from tsf.wording import counted, size_text

_SHORT_ID = 8


class Viewable(Front):
    def visualize(
        self,
        *,
        port: int | None = None,
        browser: bool = True,
        query_seconds: float = QUERY_SECONDS,
        query_memory: int | str = QUERY_MEMORY,
    ) -> Viewer:
        """Serves these rows, as they are now, on loopback, and returns at once.

        A notebook shows the result inline. Elsewhere, `browser` prints the address and opens it.
        """
        rows, repository, version = self._source.selection(), None, None
        title = f"View of {counted(len(rows), 'row')}"
        if isinstance(self._source, Live):
            workspace, title = self._source.workspace, "Uncommitted changes"
            repository, (branch, _) = workspace.repository, workspace.version
            if not workspace.draft.changed:
                version = _name_of(workspace.version.commit_id, branch, repository.refs())
        started = viewer.start(
            rows,
            repository,
            version,
            title,
            port=port,
            query_seconds=query_seconds,
            query_memory=query_memory,
        )
        if browser and not _in_notebook():
            print(started.url, flush=True)
            webbrowser.open(started.url)
        return started

    def _repr_html_(self) -> str:
        from tsf.viewer.notebook import rows_html

        rows = self._source.selection()
        notes = [counted(len(rows), "row"), (rows.base.commit_id or "")[:_SHORT_ID]]
        if isinstance(self._source, Live):
            workspace = self._source.workspace
            notes.insert(1, workspace.version.branch or "")
            notes.append("uncommitted changes" if workspace.has_changes else "")
        table = [["tensor", "htype", "dtype", "shape", "size", "classes"]]
        for tensor in describe_tensors(rows):
            classes = len(tensor["class_names"])
            described = tensor["name"], tensor["htype"], tensor["dtype"], tuple(tensor["shape"])
            table.append([*map(str, described), size_text(tensor["bytes"]), str(classes or "")])
        title = f"{type(self).__name__} {rows.snapshot.url}"
        return rows_html(title, list(filter(None, notes)), rows, table)


def _name_of(commit_id: str | None, branch: str | None, refs: Refs) -> str | None:
    """The branch if it is still at the commit, or else a tag, or else the id."""
    if branch and refs.branches.get(branch, "") == commit_id:
        return branch
    return next((tag for tag, tagged in refs.tags.items() if tagged == commit_id), commit_id)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")
