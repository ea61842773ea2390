"""What a forked worker inherits stays its parent's."""

import gc
import os
import tempfile

import pytest

import tsf


def collecting(row):
    assert gc.isenabled()
    gc.collect()
    return row


@pytest.mark.parametrize(
    "run",
    [
        lambda ds: list(ds.batches(transform=collecting, num_workers=1)),
        lambda ds: ds.ingest([{"n": 2}], collecting, num_workers=1),
    ],
    ids=["transform", "ingest"],
)
def test_a_worker_does_not_finalise_its_parents_garbage(local_url, tmp_path, garbage_kept, run):
    with tsf.create(local_url) as ds:
        ds.append({"n": 1})
    cycle = [tempfile.NamedTemporaryFile(dir=tmp_path)]  # noqa: SIM115
    cycle.append(cycle)
    name = cycle[0].name
    del cycle
    run(ds)
    assert os.path.exists(name) and not gc.isenabled()
    gc.collect()
    assert not os.path.exists(name)


def test_the_parent_goes_on_collecting(local_url):
    tsf.create(local_url).ingest([{"n": 1}], collecting, num_workers=1)
    assert gc.isenabled()
