"""A handle on a dataset."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from numpy.typing import DTypeLike

from tsf import htypes
from tsf.dataset.source import Live, edit
from tsf.dataset.tensor import Tensor, as_column
from tsf.dataset.view import Readable, View
from tsf.errors import SchemaError, located
from tsf.table import writing
from tsf.table.positions import Rows, positions_of
from tsf.table.snapshot import Snapshot
from tsf.version_control.commit import Commit
from tsf.version_control.workspace import Savepoint, Workspace


class Dataset(Readable):
    """Made by `tsf.create` and `tsf.open`. Changes belong to the handle until `commit`."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(Live(workspace))
        self._workspace = workspace
        self._savepoints: list[Savepoint] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._workspace,)

    def __repr__(self) -> str:
        place = f"branch={self.branch!r}" if self.branch else f"commit={self.commit_id!r}"
        return f"Dataset({self.url!r}, {place}, rows={len(self)})"

    def __enter__(self) -> Self:
        self._savepoints.append(self._workspace.savepoint())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Commits what is uncommitted or, after an exception, undoes the block's changes."""
        savepoint = self._savepoints.pop()
        if error is not None:
            self._workspace.undo_since(savepoint)
        elif self.has_changes:
            self.commit("Changes made in a `with` block")

    @property
    def url(self) -> str:
        return self._workspace.url

    # Tensors and rows

    def create_tensor(
        self,
        name: str,
        htype: str = "generic",
        *,
        dtype: DTypeLike | None = None,
        shape: Sequence[int | None] | None = None,
        sample_compression: str | None = None,
        chunk_compression: str | None = None,
        **htype_options: Any,
    ) -> Tensor:
        """Adds a tensor, in which the existing rows hold `None`.

        `shape` may hold None for free axes. With no `dtype`, the htype's default or the first
        sample sets it.
        """
        with self._workspace.editing() as draft, located(tensor=name):
            declared = htypes.declare(
                htype,
                dtype=dtype,
                shape=shape,
                sample_compression=sample_compression,
                chunk_compression=chunk_compression,
                **htype_options,
            )
            draft.edit(lambda snapshot: snapshot.with_new_tensor(name, declared))
        return self[name]

    def rename_tensor(self, old: str, new: str) -> None:
        edit(self._source, lambda snapshot: snapshot.with_renamed_tensor(old, new))

    def delete_tensor(self, name: str) -> None:
        edit(self._source, lambda snapshot: snapshot.without_tensor(name))

    def append(self, row: Mapping[str, Any]) -> None:
        """Adds a row with a value, or None, for each tensor. With no tensors, it declares them."""
        with self._workspace.editing() as draft:
            writing.append(draft, row)

    def extend(self, rows: Iterable[Mapping[str, Any]] | Mapping[str, Any]) -> None:
        """Adds all the rows or none. A dict of equally long columns is the fast way.

        A dataset, view or tensor is copied with its images' bytes and its labels' names.
        """
        if isinstance(rows, Readable):
            rows = rows.tensors
        if isinstance(rows, Mapping):
            rows = {name: as_column(values) for name, values in rows.items()}
        with self._workspace.editing() as draft:
            writing.extend(draft, rows)

    def delete_rows(self, rows: int | Rows | View) -> None:
        """Takes positions from before the call, or a view, whose rows are found by their ids."""

        def without(snapshot: Snapshot) -> Snapshot:
            if not isinstance(rows, View):
                return writing.without_rows(snapshot, positions_of(rows, len(snapshot)))
            if (origin := rows._source.schema().url) != snapshot.url:
                raise SchemaError(f"The view is of another dataset, {origin!r}.")
            return writing.without_rows(snapshot, snapshot.rows.find(rows.row_ids))

        edit(self._source, without)

    # Versions

    @property
    def branch(self) -> str | None:
        """None at a tag or a commit id."""
        return self._workspace.version.branch

    @property
    def commit_id(self) -> str | None:
        """None before the first commit."""
        return self._workspace.version.commit_id

    @property
    def has_changes(self) -> bool:
        """Whether there is anything to commit."""
        return self._workspace.has_changes

    @property
    def branches(self) -> dict[str, str | None]:
        """Each branch's newest commit id, as stored now."""
        return dict(self._workspace.repository.refs().branches)

    @property
    def tags(self) -> dict[str, str]:
        """Each tag's commit id, as stored now."""
        return dict(self._workspace.repository.refs().tags)

    def commit(self, message: str, metadata: Mapping[str, Any] | None = None) -> str:
        """Makes the changes durable and visible, all at once, and returns the commit's id.

        If the branch has moved, it raises a `ConflictError` and the handle keeps its changes.
        """
        return self._workspace.commit(message, metadata)

    def checkout(self, version: str, *, create: bool = False) -> None:
        """Moves to a branch, tag or commit. Refuses with uncommitted changes.

        With `create`, starts a branch of that name here and carries the changes to it.
        """
        if create:
            self._workspace.create_branch(version)
        else:
            self._workspace.checkout(version)

    def reset(self) -> None:
        """Drops the uncommitted changes."""
        self._workspace.reset()

    def refresh(self) -> None:
        """Moves to the branch's newest commit. Refuses with uncommitted changes."""
        self._workspace.refresh()

    def tag(self, name: str) -> None:
        """Names this commit for good. Refuses with uncommitted changes."""
        self._workspace.create_tag(name)

    def delete_branch(self, name: str) -> None:
        self._workspace.delete_branch(name)

    def delete_tag(self, name: str) -> None:
        self._workspace.delete_tag(name)

    def log(self) -> Iterator[Commit]:
        """This commit and those before it, newest first, read as they are asked for."""
        return self._workspace.repository.history(self.commit_id)
