from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import tsf

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "M8[ns]", "M8[D]", "m8[s]"),
]


def random_bits(dtype, shape):
    """Any bit pattern, so NaNs with payloads and subnormals too."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    raw = rng.integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), np.uint8)
    return raw.view(dtype)[..., 0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (3,), (2, 0, 4), (40, 60)])
def test_every_dtype_comes_back_bit_for_bit(ds, dtype, shape):
    values = random_bits(dtype, (40, *shape))
    ds.extend({"x": values[:20]})
    for value in values[20:]:
        ds.append({"x": value})
    ds.commit("Add")

    tensor = tsf.open(ds.url)["x"]
    assert (tensor.dtype, tensor.shape) == (values.dtype, values.shape)
    assert tensor.numpy().tobytes() == values.tobytes()
    for row in (0, 39):
        assert type(tensor[row]) is type(values[row])
        assert (tensor[row].dtype, tensor[row].shape) == (values.dtype, shape)
        assert tensor[row].tobytes() == tensor.tobytes(row) == values[row].tobytes()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 300),
        ("uint8", 1.5),
        ("uint8", -1),
        ("uint8", [1, 256]),
        ("uint8", np.int8(-1)),
        ("int8", np.uint8(200)),
        ("int64", np.uint64(2**63)),
        ("uint64", np.int64(-1)),
        ("int64", 2.0**63),
        ("int64", 2**64),
        ("int32", float("nan")),
        ("int32", float("inf")),
        ("bool", 2),
        ("float32", 2**24 + 1),
        ("float64", 2**53 + 1),
        ("float64", 2**63 - 1),
        ("float64", [0.5, 2**53 + 1]),
        ("float16", 70_000),
        ("float32", 1e300),
        ("float32", 1j),
        ("int64", "1"),
        ("int64", np.datetime64("2020")),
        ("M8[D]", np.datetime64("2020-01-01T12")),
        ("M8[ns]", np.datetime64("9999-01-01")),
        ("float64", np.ma.masked_array([1.0, 2.0], [0, 1])),
    ],
)
def test_a_cast_that_changes_a_value_is_refused(ds, dtype, value):
    ds.create_tensor("x", dtype=dtype)
    with pytest.raises(tsf.SchemaError, match="tensor 'x', row 0"):
        ds.append({"x": value})
    with pytest.raises(tsf.SchemaError, match="tensor 'x', row 0"):
        ds.extend({"x": [value]})
    assert len(ds) == 0


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 255),
        ("uint8", 3.0),
        ("uint8", True),
        ("bool", 1),
        ("uint64", [1, 2**64 - 1]),
        ("int64", -(2.0**63)),
        ("float64", 2**53),
        ("float64", [np.pi, 1e300]),
        ("float32", float("inf")),
        ("float32", 2 + 0j),
        ("complex64", 7),
        ("int16", np.array([1, -2], ">i4")),
        ("float32", torch.ones(2, requires_grad=True)),
    ],
)
def test_a_cast_that_keeps_the_value_is_made(ds, dtype, value):
    ds.create_tensor("x", dtype=dtype)
    ds.append({"x": value})
    assert ds["x"][0].dtype == dtype
    assert ds["x"][0].tolist() == (value.tolist() if hasattr(value, "tolist") else value)


def test_floats_are_rounded_only_to_a_declared_dtype(ds):
    ds.create_tensor("declared", dtype="float32")
    ds.create_tensor("inferred")
    ds.append({"declared": 0.1, "inferred": np.float32(1)})
    ds.append({"declared": float("nan"), "inferred": 0.5})
    ds.commit("Add")

    reopened = tsf.open(ds.url)
    with pytest.raises(tsf.SchemaError, match=r"0\.1 does not fit the dtype float32"):
        reopened.append({"declared": 0.1, "inferred": 0.1})
    assert reopened["declared"][0] == np.float32(0.1)


def test_arrays_in_any_layout_are_stored_by_value(ds):
    grid = np.arange(200_000, dtype=np.int32).reshape(400, 500)
    given = [grid.T, grid[::-1, ::3], np.asfortranarray(grid), grid.astype(">i4")]
    ds.extend({"x": given})
    for value, expected in zip(ds["x"], given, strict=True):
        np.testing.assert_array_equal(value, expected)


@pytest.mark.parametrize("size", [4, 100_000])
def test_changing_an_array_changes_nothing_stored(ds, size):
    given = np.zeros((1, size))
    ds.append({"x": given[0]})
    ds.extend({"x": given})
    given += 1
    for _ in range(2):
        ds["x"][0][:] = 2
        ds["x"][0, :2][:] = 3
        ds["x"].numpy()[:] = 4
        ds["x"].numpy(aslist=True)[1][:] = 5
        assert not ds["x"].numpy().any()
        ds.commit("Add")


def test_a_declared_shape_is_held_to(ds):
    ds.create_tensor("boxes", shape=(None, 4))
    assert ds["boxes"].shape == (0, None, 4)
    ds.extend({"boxes": [[], np.ones((2, 4), np.float32), None]})
    for wrong in (np.ones((2, 5), np.float32), np.ones(4, np.float32), [[1, 2, 3, 4], [1]]):
        with pytest.raises(tsf.ShapeError):
            ds.append({"boxes": wrong})

    assert ds["boxes"].shapes() == [(0, 4), (2, 4), None]
    assert ds["boxes"][0].dtype == np.float32  # The empty list did not set it.


def test_samples_may_differ_in_their_number_of_axes(ds):
    ds.extend({"x": [1, [2, 3], [[4, 5]]]})
    assert [value.tolist() for value in ds["x"]] == [1, [2, 3], [[4, 5]]]
    assert ds["x"].shape == (3, None, None)


@pytest.mark.parametrize(
    "options",
    [
        {"htype": "picture"},
        {"dtype": "float33"},
        {"dtype": str},
        {"dtype": np.longdouble},
        {"shape": (-1, 2)},
        {"shape": "wide"},
        {"chunk_compression": "gzip"},
        {"sample_compression": "jpeg"},
        {"class_names": ["a"]},
        {"htype": "text", "shape": (3,)},
        {"htype": "image", "sample_compression": "mp4"},
        {"htype": "image", "shape": (8, 8)},
        {"htype": "class_label", "dtype": "float32"},
        {"htype": "class_label", "class_names": "cat"},
        {"htype": "class_label", "class_names": ["cat", "cat"]},
        {"htype": "class_label", "class_names": [1, 2]},
        {"htype": "class_label", "class_names": {"dog": 1, "cat": 0}},
    ],
)
def test_a_bad_declaration_is_refused(ds, options):
    with pytest.raises(tsf.SchemaError, match="tensor 'x'"):
        ds.create_tensor("x", **options)
    assert not ds.has_changes


@pytest.mark.parametrize(
    "values",
    [
        [timedelta.max],
        [np.timedelta64(1, "ns"), np.timedelta64(365_000, "D")],
        [[np.datetime64(1, "ns"), np.datetime64("3000-01-01")]],
        [[[1, 2], np.ma.array([1, 2], mask=[0, 1])]],
        [list(np.ma.array([1, 2], mask=[0, 1]))],
        pa.array([0], pa.timestamp("s", "Asia/Tokyo")),
    ],
    ids=["long", "units", "units in a sample", "mask", "masked item", "zone"],
)
def test_what_numpy_would_change_is_refused(ds, values):
    with pytest.raises(tsf.SchemaError):
        ds.extend({"x": values})
    assert not len(ds)


@pytest.mark.parametrize("values", [[{"id": 2**53 + 1}, {"id": None}], [[2**53 + 1, None], [3]]])
@pytest.mark.parametrize("in_pandas", [False, True])
def test_a_null_inside_arrows_values_makes_no_floats(ds, values, in_pandas):
    array = pa.array(values)
    ds.extend({"x": pd.Series(array, dtype=pd.ArrowDtype(array.type)) if in_pandas else array})
    assert list(ds["x"]) == values


def test_arrows_tensors_keep_their_shape(ds):
    stack = np.arange(8, dtype=np.int8).reshape(2, 2, 2)
    ds.extend({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(stack)})
    np.testing.assert_array_equal(ds["x"].numpy(), stack, strict=True)


def test_arrows_lists_keep_their_dtype_beside_a_null(ds):
    ds.extend({"x": pa.array([[1.5], None], pa.list_(pa.float32()))})
    assert ds["x"].dtype == np.float32 and ds["x"][1] is None


def test_a_table_with_one_name_twice_is_refused(ds):
    with pytest.raises(tsf.SchemaError, match="two columns named 'x'"):
        ds.extend(pd.DataFrame([[1, 2]], columns=["x", "x"]))
