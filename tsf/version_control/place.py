"""What makes a place a dataset, and what unmakes it."""

from tsf.errors import AlreadyExistsError, NotFoundError
from tsf.storage import Store, keys


def exists(store: Store) -> bool:
    """True also for a damaged dataset, but not for a stranger's file of the marker's name."""
    try:
        data = store.get(keys.MARKER)
    except NotFoundError:
        return False
    return b'"format": "tsf"' in data or next(store.list(keys.REFS, 1), None) is not None


def check_vacant(store: Store, *, allow_leftovers: bool) -> bool:
    """Returns whether there are leftovers, as from a copy that was cut short."""
    found = next(store.list(limit=1), None)
    if found and not (allow_leftovers and _holds_only_leftovers(store)):
        raise AlreadyExistsError(
            f"The place holds other files, such as {found.key!r}. Choose an empty one."
        )
    return found is not None


def delete(store: Store) -> None:
    """Removes only what tsf wrote. If it is cut short, it can be run again."""
    if not exists(store) and not _holds_only_leftovers(store):
        raise NotFoundError("There is no dataset here, so nothing was deleted.")
    for prefix in (keys.REFS, *keys.DATA):
        ours = [listed.key for listed in store.list(prefix) if keys.is_object(listed.key)]
        # The newest ref entry lists first and goes last, so no reader takes an older one for it.
        store.delete(ours[1:])
        store.delete(ours[:1])
    store.delete_unfinished(keys.now())
    store.delete([keys.MARKER])


def sizes_of_data(store: Store) -> dict[str, int]:
    """Every commit, then every pack, then every chunk."""
    listed = (item for prefix in keys.DATA for item in store.list(prefix))
    return {item.key: item.size for item in listed if keys.is_object(item.key)}


def _holds_only_leftovers(store: Store) -> bool:
    return next(store.list(limit=1), None) is not None and all(
        keys.is_object(listed.key) for listed in store.list()
    )
