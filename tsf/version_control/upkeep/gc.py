"""Deletes the objects that no version needs.

It takes no lock. It publishes a cutoff first, and deletes only unused objects that were named
before that. A writer sees the cutoff before it can commit, and then stores anything older anew.
"""

from dataclasses import dataclass
from datetime import timedelta

from tsf import progress
from tsf.errors import CorruptionError
from tsf.storage import keys
from tsf.version_control import place
from tsf.version_control.refs import Refs
from tsf.version_control.repository import Repository
from tsf.version_control.upkeep.inventory import Inventory, kept_commits

_DELETED_AT_A_TIME = 1000


@dataclass(frozen=True)
class GcReport:
    """What was deleted or, in a dry run, would be."""

    objects: int
    bytes: int
    dry_run: bool
    postponed: bool = False
    """Whether it stopped early, for a copy to this dataset that has not finished."""


def collect(repository: Repository, older_than: timedelta, *, dry_run: bool) -> GcReport:
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise ValueError(f"older_than is a timedelta that is not negative, not {older_than!r}.")
    cutoff = max(0, keys.now() - older_than // timedelta(microseconds=1))
    if dry_run:
        return sweep(repository, repository.refs().sweeping(cutoff), dry_run=True)
    return sweep(repository, repository.update_refs(lambda refs: refs.sweeping(cutoff)))


def sweep(repository: Repository, refs: Refs, *, dry_run: bool = False) -> GcReport:
    """`refs` has published the cutoff. Nothing is deleted if anything in use cannot be read."""
    if refs.incoming:
        return GcReport(0, 0, dry_run, postponed=True)
    try:
        needed = _needed(repository, refs)
    except CorruptionError:
        if (newest := repository.refs()).cutoff <= refs.cutoff:
            raise
        return sweep(repository, newest, dry_run=dry_run)  # A bolder clean-up got there first.
    sizes = place.sizes_of_data(repository.store)
    unused = [key for key in sizes if key not in needed and keys.time_of(key) < refs.cutoff]
    if dry_run:
        return GcReport(len(unused), sum(map(sizes.__getitem__, unused)), dry_run)
    repository.store.delete_unfinished(refs.cutoff)
    objects = nbytes = 0
    for part in progress.in_parts("Deleting", unused, _DELETED_AT_A_TIME):
        # A copy keeps objects' old names, so it alone can bring an old one back into use.
        if repository.refs().last_copy != refs.last_copy:
            return GcReport(objects, nbytes, dry_run, postponed=True)
        repository.store.delete(part)
        objects, nbytes = objects + len(part), nbytes + sum(map(sizes.__getitem__, part))
    return GcReport(objects, nbytes, dry_run)


def _needed(repository: Repository, refs: Refs) -> set[str]:
    """Age counts from when an object fell out of use, so all entries since the cutoff count."""
    entries = repository.log.since_cutoff(refs)
    commits, inventory = kept_commits(repository, entries), Inventory(repository.reader)
    inventory.add(filter(None, commits.values()))
    stand_ins = refs.erasures.chunks
    return {
        *(key for entry in entries for key in entry.stored_tables),
        *map(keys.commit, commits),
        *inventory.packs,
        *(keys.chunk(stand_ins.get(name, chunk).name) for name, chunk in inventory.chunks.items()),
    }
