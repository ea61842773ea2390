"""Runs the collating in parallel, for contenders that leave that to their user."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from torch.utils.data import DataLoader

from benchmarks.workloads import BATCH_SIZE


def data_loader(dataset, workers: int, collate: Callable, make=DataLoader, **options) -> DataLoader:
    return make(
        dataset,
        batch_size=BATCH_SIZE,
        collate_fn=collate,
        num_workers=workers,
        persistent_workers=workers > 0,
        **options,
    )


@dataclass
class ThreadedLoader:
    """`make_batch` of each of `plan()`, in order. No peer ships this, but it makes some faster."""

    plan: Callable[[], Iterable]
    make_batch: Callable
    threads: int

    def __iter__(self) -> Iterator[dict]:
        pending = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for item in self.plan():
                pending.append(pool.submit(self.make_batch, item))
                if len(pending) > 2 * self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
