import numpy as np
import pytest

import tsf
from tests.support.streaming import chunk_bytes


def test_filter_keeps_the_order_and_reads_only_the_tensors_named(local_url, spy):
    with tsf.create(local_url) as ds:
        ds.extend({"n": np.arange(50), "heavy": np.ones((50, 10_000))})
    spy.reset()
    odd = tsf.open(local_url).filter(lambda row: list(row) == ["n"] and row["n"] % 2, tensors=["n"])
    assert odd.indices.tolist() == list(range(1, 50, 2)) and chunk_bytes(spy) < 2000
    assert odd[0]["heavy"].shape == (10_000,)
    assert odd[::-1].filter(lambda row: row["n"] < 4 * row["heavy"][0]).indices.tolist() == [3, 1]
    assert ds.filter(lambda row: None)["n"].numpy().dtype == np.int64


def test_filter_says_what_went_wrong_and_where(ds):
    ds.extend({"n": [3, 2, 0]})
    with pytest.raises(ZeroDivisionError) as raised:
        ds[1:].filter(lambda row: 1 / int(row["n"]))
    assert raised.value.__notes__ == ["filter() was at row 2."]
    with pytest.raises(TypeError, match="query"):
        ds.filter("n > 1")
    with pytest.raises(tsf.NotFoundError, match="'m'"):
        ds.filter(bool, tensors=["m"])
