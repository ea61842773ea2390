"""Large samples that the system's cache already holds are read as they are decoded.

Fetching them ahead would hide no wait, and would fill fresh memory with a second copy.
"""

from tsf.chunk_encoder.fetch import Fetch
from tsf.chunk_encoder.ranges import ReadRange
from tsf.chunk_encoder.records import Ints
from tsf.loader.damage import plan_around_damage
from tsf.loader.decoders import EachSample
from tsf.loader.recipe import Recipe
from tsf.threads import usable_cores

_LEAST_SAMPLE_BYTES = 32 << 10
_MOST_CORES = 8  # A read for each sample takes turns at the GIL, which more threads would miss.
_PROBES, _ENOUGH_IN_MEMORY = 32, 0.9


def are_at_hand(recipe: Recipe, name: str, positions: Ints, read: ReadRange) -> bool:
    feed = recipe.feed
    if feed.remote or recipe.options.cache or usable_cores() > _MOST_CORES:
        return False
    is_large = recipe.budget.tensors[name].mean_bytes >= _LEAST_SAMPLE_BYTES
    if not (is_large and isinstance(recipe.decoders.get(name), EachSample)):
        return False
    probes = plan_singly(recipe, name, positions[:: -(-len(positions) // _PROBES)], read)
    return probes is not None and probes.share_in_memory() >= _ENOUGH_IN_MEMORY


def plan_singly(recipe: Recipe, name: str, positions: Ints, read: ReadRange) -> Fetch | None:
    """A read for each sample. None for rows of several datasets, or with a damaged index."""
    reads = plan_around_damage(recipe.feed, name, positions, read, kinds=positions)
    return reads if isinstance(reads, Fetch) else None
