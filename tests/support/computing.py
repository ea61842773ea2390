"""A small dataset to compute from, and a function that remembers what it was given."""

import numpy as np

from tests.support.versions import plain


def numbers(ds, count):
    """Commits `x`, which counts from 0, and `note`."""
    ds.extend({"x": np.arange(count), "note": [""] * count})
    ds.commit("Numbers")
    return ds


def values(ds, name):
    return list(map(plain, ds[name]))


class Doubler:
    def __init__(self):
        self.seen, self.batches = [], []

    def __call__(self, batch):
        (column,) = batch.values()
        self.seen += column.tolist()
        self.batches.append(len(column))
        return column * 2
