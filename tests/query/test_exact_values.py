"""Values that a careless conversion would round, and which a table and a view must agree on."""

import numpy as np
import pandas as pd
import pytest

import tsf

BIG, TOP = 2**53 + 1, 2**64 - 1
TIMES = np.array(["2020-01-01T00:00:00.000000001", "NaT"], "M8[ns]")
BOUND = {
    "tops": [TOP, 5],
    "keys": {b"k\0": 1}.keys(),
    "tenths": [0.1],
    "names": ["dog", None],
    "instant": pd.Timestamp(TIMES[0]),
}


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    with tsf.create(tmp_path_factory.mktemp("edges") / "ds") as ds:
        ds.create_tensor("meta", htype="json")
        ds.create_tensor("key", htype="bytes")
        ds.create_tensor("label", htype="class_label", class_names=["cat", "dog"])
        columns = {
            "n": np.array([-7, 7]),
            "big": np.array([BIG, BIG]),
            "tops": np.array([[TOP, 0], [TOP - 1, 0]], np.uint64),
            "f": np.float32([2**24, np.nan]),
            "floats": np.float32([[0.1, np.nan], [2, 1]]),
            "time": TIMES,
        }
        for name in columns:
            ds.create_tensor(name)
        meta = [{"id": BIG, "x": 1.5}, {"id": BIG - 1, "x": 1e40}]
        ds.extend(columns | {"meta": meta, "key": [b"k\0", b"k"], "label": ["dog", "cat"]})
    return ds


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        (f"meta.id = {BIG}", [True, False]),
        (f"meta.id IN (1, {BIG})", [True, False]),
        ("meta.id BETWEEN big AND big", [True, False]),
        ("meta.x > big", [False, True]),
        ("meta.x < n + 9", [True, False]),
        ("rank() OVER (ORDER BY meta.id)", [2, 1]),
        ("n + (SELECT count(*) FROM ds b WHERE b.meta.id = ds.meta.id)", [-6, 8]),
        ("(tops // 1)[0]", [TOP, TOP - 1]),
        ("tops[0] - 1", [TOP - 1, TOP - 2]),
        ("tops[0] IN :tops", [True, False]),
        (f"f = {2**24 + 1}", [False, False]),
        ("floats[0] + (n + 16777218) > 16777226.5", [False, True]),
        ("floats[0] % 1000000", [float(np.float32(0.1)), 2]),
        ("floats[0] IN :tenths", [True, False]),
        ("floats[1] = floats[1]", [False, True]),
        ("f != f", [False, True]),
        ("[n % 3, n // 2]", [[-1, -3], [1, 3]]),
        ("(shape(floats) * 0 + n % 3 * 10 + n // 2)[0]", [-13, 13]),
        ("key IN :keys", [True, False]),
        ("label IN :names", [True, None]),
        ("time IS NULL", [False, True]),
        ("time = :instant", [True, None]),
        ("list_sort([n, 0])", [[-7, 0], [0, 7]]),
    ],
)
def test_a_table_and_a_view_hold_the_exact_value(edges, expression, values):
    text = f"SELECT {expression} AS x"
    assert edges.sql(text, **BOUND)["x"].to_pylist() == values
    found = edges.query(text, **BOUND)["x"].numpy(aslist=True)
    assert [None if x is None else x.tolist() for x in found] == values


@pytest.mark.parametrize(
    ("statement", "values"),
    [
        ("SELECT m.a.b FROM ds GROUP BY m.a HAVING m.a.b = 1", [1]),
        ("SELECT json_extract(m, ['n', 'absent'])[0] + 0 FROM ds", [1, -2]),
        ("SELECT m.list[m.n] + 0 FROM ds", [20, 30]),
        ("SELECT m.list[0] + array[1] + ds.array[0] + ARRAY[100, 200][1] FROM ds", [213, 237]),
        ("SELECT m[m.key] + 0 FROM ds", [7, 8]),
        ("SELECT m[key] + 0 FROM ds", [7, 8]),
    ],
)
def test_json_fields_by_groups_lists_and_other_values(ds, statement, values):
    ds.create_tensor("m", htype="json")
    ds.create_tensor("key", htype="text")
    ds.create_tensor("array")
    first = {"a": {"b": 1}, "n": 1, "list": [10, 20], "key": "/a/b", "/a/b": 7}
    second = {"a": {"b": None}, "n": -2, "list": [30, 40], "key": "$.n", "$.n": 8}
    ds.extend({"m": [first, second], "key": ["/a/b", "$.n"], "array": [[1, 2], [3, 4]]})
    assert ds.sql(statement).column(0).to_pylist() == values
