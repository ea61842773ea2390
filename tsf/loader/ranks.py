"""This process's place among the ranks."""

import os
import sys


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What was given, else what `torch.distributed` says, else the environment."""
    if world_size == 1 and rank is None:
        return 0, 1
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        found = distributed.get_rank(), distributed.get_world_size()
    else:
        found = os.environ.get("RANK") or None, os.environ.get("WORLD_SIZE") or 1
    world_size = int(found[1]) if world_size is None else world_size
    if rank is None and found[0] is None and world_size > 1:
        raise ValueError(
            f"There are {world_size} ranks, but nothing says which this is. Pass rank."
        )
    rank = int(found[0] or 0) if rank is None else rank
    if not 0 <= rank < world_size:
        raise ValueError(f"There is no rank {rank} in a world_size of {world_size}.")
    return rank, world_size
