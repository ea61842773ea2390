"""`device` and `pin_memory`."""

from collections import namedtuple

import numpy as np
import pytest
import torch

from tests.support.streaming import ids

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs CUDA to be absent")
devices = pytest.mark.parametrize("device", ["cpu", "meta", pytest.param("cuda", marks=needs_cuda)])

Pair = namedtuple("Pair", ["first", "second"])


@devices
def test_every_tensor_of_a_batch_is_on_the_device(numbered, device):
    ds = numbered(3, ragged=[[1], None, [2, 3]], text=["a", "b", "c"])
    (batch,) = ds.pytorch(batch_size=3, device=torch.device(device), return_index=True)
    tensors = [batch["id"], batch["index"], *batch["ragged"][::2]]
    assert {tensor.device.type for tensor in tensors} == {device}
    assert (batch["ragged"][1], batch["text"]) == (None, ["a", "b", "c"])


@devices
def test_what_a_collate_fn_builds_is_moved_and_keeps_its_form(numbered, device):
    def collate(rows):
        return Pair({"x": [torch.ones(2)]}, (torch.ones(1), "note"))

    (batch,) = numbered(1).pytorch(collate_fn=collate, device=device, num_workers=1)
    assert batch.first["x"][0].device.type == batch.second[0].device.type == device
    assert (type(batch.second), batch.second[1]) == (tuple, "note")


@without_cuda
def test_pin_memory_does_no_harm_without_cuda(numbered):
    assert ids(numbered(3).pytorch(batch_size=2, pin_memory=True)) == [[0, 1], [2]]


@without_cuda
@pytest.mark.parametrize("device", ["cuda", "gpu"])
def test_a_device_that_is_not_there_is_refused_at_once(numbered, device):
    with pytest.raises(ValueError, match=device):
        numbered(3).pytorch(device=device)


@needs_cuda
def test_pinned_batches_hold_the_right_values(numbered):
    batches = list(numbered(3).pytorch(batch_size=2, pin_memory=True))
    assert ids(batches) == [[0, 1], [2]]
    assert all(batch["id"].is_pinned() for batch in batches)


@needs_cuda
def test_batches_are_whole_and_not_reused_while_a_busy_stream_reads_them(numbered):
    ds, sums = numbered(64, row_bytes=1 << 20), []
    busy = torch.ones(4096, 4096, device="cuda")
    for batch in ds.pytorch(batch_size=4, device="cuda"):
        sums.append(batch["x"].sum(1))
        busy @ busy
        sums.append(batch["x"].sum(1))
    expected = ds["x"].numpy().sum(1)
    assert np.array_equal(torch.cat(sums[::2]).cpu(), expected)
    assert np.array_equal(torch.cat(sums[1::2]).cpu(), expected)
