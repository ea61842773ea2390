import numpy as np
import pytest

import tsf

VALUES = {
    "text": ["", "plain", " tab\tnul\0\r\n ", "\ufeff日本語 🙂", "null", "x" * 300_000, None],
    "bytes": [b"", b"\0\0", bytes(range(256)) * 2000, None],
    "json": [{}, [], "", 0, False, -0.0, 1e300, 2**70, {"b": [1, None, {"é": 1.0}], "a": 2}, None],
}


@pytest.mark.parametrize("htype", VALUES)
def test_values_come_back_exactly(ds, htype):
    ds.create_tensor("x", htype=htype)
    ds.extend({"x": VALUES[htype]})
    ds.commit("Add")

    tensor = tsf.open(ds.url)["x"]
    for found in (list(tensor), tensor.numpy().tolist(), [tensor[i] for i in range(len(tensor))]):
        assert repr(found) == repr(VALUES[htype])
    assert tensor.shape == (len(VALUES[htype]),)


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("htype", "value"),
    [
        ("text", 1),
        ("text", b"a"),
        ("text", "\udc80"),
        ("bytes", "a"),
        ("bytes", 3),
        ("json", {1: "a"}),
        ("json", [{"a": {1, 2}}]),
        ("json", b"a"),
        ("json", cyclic()),
    ],
)
def test_what_would_come_back_changed_is_refused(ds, htype, value):
    ds.create_tensor("x", htype=htype)
    with pytest.raises(tsf.SchemaError, match="tensor 'x', row 0"):
        ds.append({"x": value})


def test_json_takes_numpy_numbers_and_tuples(ds):
    ds.append({"x": {"box": np.array([1, 2]), "score": np.float32(0.5), "size": (3, 4)}})
    assert ds["x"][0] == {"box": [1, 2], "score": 0.5, "size": [3, 4]}


def test_bytes_takes_a_file(ds, tmp_path):
    (tmp_path / "notes.bin").write_bytes(b"\1\2\3")
    ds.append({"x": tsf.read(tmp_path / "notes.bin")})
    assert (ds["x"].htype, ds["x"][0]) == ("bytes", b"\1\2\3")
