"""What a handle has checked out, and its uncommitted changes."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tsf.errors import (
    AlreadyExistsError,
    ConflictError,
    Error,
    NotFoundError,
    ReadOnlyError,
    SchemaError,
    located,
)
from tsf.storage import keys
from tsf.table.draft import Draft
from tsf.table.snapshot import Snapshot, check_name
from tsf.version_control import commit as commits
from tsf.version_control.commit import StoredCommit
from tsf.version_control.ref_log import Refs
from tsf.version_control.repository import MAIN, Repository, Version


class Savepoint(NamedTuple):
    base: Snapshot
    state: Snapshot


class _Attempt(NamedTuple):
    """A commit that may have been published, though its writer was never told so."""

    commit: StoredCommit
    state: Snapshot
    saved: Snapshot


class Workspace:
    """A pickled or forked copy reads the same state, and cannot write."""

    def __init__(
        self,
        repository: Repository,
        version: Version,
        *,
        read_only: bool,
        state: Snapshot | None = None,
    ) -> None:
        self.repository = repository
        self.version = version
        self.draft = Draft(repository.snapshot_of(version) if state is None else state)
        self.url = repository.store.url
        self._writer_pid = None if read_only else os.getpid()
        self._attempts: list[_Attempt] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy, (self.repository, self.version, self.draft.snapshot)

    def __del__(self) -> None:
        if hasattr(self, "_attempts") and self.has_changes:
            message = f"The uncommitted changes to {self.url!r} were dropped. Call commit() first."
            warnings.warn(message, stacklevel=2)

    @property
    def may_write(self) -> bool:
        return self._writer_pid == os.getpid()

    @property
    def has_changes(self) -> bool:
        return self.may_write and self.draft.changed

    def editing(self) -> Draft:
        """The draft, for use in a `with` statement, if this handle may change it."""
        self._check_may_write()
        if self.version.branch is None:
            raise ReadOnlyError(
                "A tag or commit cannot be changed. Check out a branch, or start one here with "
                "checkout(name, create=True)."
            ).at(dataset=self.url)
        return self.draft

    def commit(self, message: str, metadata: Mapping[str, Any] | None) -> str:
        with self.editing() as draft:
            description = commits.describe(message, metadata)
            if self._attempts and (landed := self._adopt_landed_attempt()) and not draft.changed:
                return landed
            branch, parent = self.version
            assert branch is not None
            state, saved = draft.snapshot, draft.save()
            parents = [parent] if parent else []
            new = commits.write(self.repository.store, description, parents, saved.to_record())

            def advance(refs: Refs) -> Refs:
                if refs.branches.get(branch, "deleted") != self.version.commit_id:
                    self._attempts.pop()
                    with suppress(Error):  # It was never published, so its id must not open.
                        self.repository.store.delete([keys.commit(new.id)])
                    fate = "has moved on" if branch in refs.branches else "was deleted"
                    raise ConflictError(
                        f"The branch {branch!r} {fate} since this handle read it. The handle still "
                        "has its changes: carry them to a new branch with checkout(name, "
                        "create=True), or drop them with reset() and refresh()."
                    )
                return replace(refs, branches={**refs.branches, branch: new.id})

            self._attempts.append(_Attempt(new, state, saved))
            self.repository.update_refs(advance)
            self._move_to(Version(branch, new), saved.committed_as(new.id))
            return new.id

    def checkout(self, name: str) -> None:
        with self.draft:
            self._check_no_changes("check out another version")
            version = self.repository.resolve(name)
            self._move_to(version, self.repository.snapshot_of(version))

    def refresh(self) -> None:
        if self.version.branch is not None:
            with self.draft:
                self._check_no_changes("refresh")
                version = self.repository.resolve(self.version.branch)
                if version.branch is None:
                    raise NotFoundError(f"The branch {self.version.branch!r} was deleted.")
                self._move_to(version, self.repository.snapshot_of(version))

    def reset(self) -> None:
        with self.draft:
            self._move_to(self.version, self.draft.base)

    def create_branch(self, name: str) -> None:
        """Starts it at this commit and moves to it, with any uncommitted changes."""
        self._check_may_write()
        with self.draft:
            if self._attempts:
                self._adopt_landed_attempt()
            commit_id = self.version.commit_id
            self.repository.update_refs(
                lambda refs: replace(refs, branches={**refs.branches, _free(name, refs): commit_id})
            )
            self.version = self.version._replace(branch=name)

    def create_tag(self, name: str) -> None:
        self._check_may_write()
        with located(dataset=self.url):
            self._check_no_changes("tag")
            commit_id = self.version.commit_id
            if commit_id is None:
                raise NotFoundError("There is no commit to tag yet.")
            self.repository.update_refs(
                lambda refs: replace(refs, tags={**refs.tags, _free(name, refs): commit_id})
            )

    def delete_branch(self, name: str) -> None:
        self._check_may_write()
        with located(dataset=self.url):
            if name in (MAIN, self.version.branch):
                raise ConflictError("Neither 'main' nor the branch in use can be deleted.")
            self.repository.update_refs(
                lambda refs: replace(refs, branches=_without(refs.branches, name, "branch"))
            )

    def delete_tag(self, name: str) -> None:
        self._check_may_write()
        with located(dataset=self.url):
            self.repository.update_refs(
                lambda refs: replace(refs, tags=_without(refs.tags, name, "tag"))
            )

    def savepoint(self) -> Savepoint:
        return Savepoint(self.draft.base, self.draft.snapshot)

    def undo_since(self, savepoint: Savepoint) -> None:
        """Drops the changes made since, as far as they are still uncommitted."""
        with self.draft:
            base = self.draft.base
            self.draft.rewind(savepoint.state if savepoint.base is base else base)

    def _move_to(self, version: Version, snapshot: Snapshot) -> None:
        self.draft.start_from(snapshot)
        self.version, self._attempts = version, []

    def _adopt_landed_attempt(self) -> str | None:
        """Builds on an earlier try if that landed after all, so that no row is added twice."""
        head = self.repository.refs().branches.get(self.version.branch or "")
        attempts = {attempt.commit.id: attempt for attempt in self._attempts}
        for commit in self.repository.history(head):
            if commit.id == self.version.commit_id:
                break
            if commit.id in attempts:
                landed, state, saved = attempts[commit.id]
                version, now = self.version._replace(commit=landed), self.draft.snapshot
                self._move_to(version, saved.committed_as(commit.id))
                if now is not state:
                    self.draft.rewind(now.committed_as(commit.id))
                return commit.id
        return None

    def _check_may_write(self) -> None:
        if not self.may_write:
            raise ReadOnlyError(
                "This handle only reads: it was opened with read_only=True, or is a pickled or "
                "forked copy. To write, use tsf.open() in this process."
            ).at(dataset=self.url)

    def _check_no_changes(self, action: str) -> None:
        if self.has_changes:
            raise ConflictError(f"There are uncommitted changes: commit() or reset() to {action}.")


def _copy(repository: Repository, version: Version, state: Snapshot) -> Workspace:
    return Workspace(repository, version, read_only=True, state=state)


def _free(name: str, refs: Refs) -> str:
    check_name(name, "branch or tag")
    if keys.is_object(keys.commit(name)):
        raise SchemaError(f"The name {name!r} could be taken for a commit id.")
    if name in refs.branches or name in refs.tags:
        kind = "branch" if name in refs.branches else "tag"
        raise AlreadyExistsError(f"There is a {kind} {name!r} already.")
    return name


def _without(names: Mapping[str, Any], name: str, kind: str) -> dict[str, Any]:
    if name not in names:
        raise NotFoundError(f"There is no {kind} {name!r}.")
    return {other: commit_id for other, commit_id in names.items() if other != name}
