"""Statements whose meaning could change on their way to DuckDB, beside DuckDB's own answers."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tsf


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    with tsf.create(tmp_path_factory.mktemp("rows") / "ds") as ds:
        htypes = {"id": "generic", "score": "generic", "g": "text", "m": "json"}
        for name, htype in htypes.items():
            ds.create_tensor(name, htype)
        for name in "label", "labels":
            ds.create_tensor(name, "class_label", class_names=["cat", "dog"])
        ds.extend(
            {
                "id": [0, 1, 2, 3],
                "score": np.float32([0.1, 0.5, 0.7, 0.9]),
                "g": ["a b", "a b", "c", None],
                "m": [{"n": 9, "z": "007"}, {"n": 10, "z": 7}, {"n": 100, "z": True}, {}],
                "label": ["cat", "dog", "dog", "cat"],
                "labels": [["cat"], ["dog"], [], ["cat"]],
            }
        )
    return ds


WHOLE = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
BACKWARDS = "(SELECT id FROM ds ORDER BY id DESC)"


@pytest.mark.parametrize(
    "text",
    [
        "SELECT id FROM ds WHERE score BETWEEN 0.2 AND 0.8",
        "SELECT id FROM ds WHERE 'c' IN (SELECT unnest(string_split(g, ' ')))",
        "SELECT (SELECT unnest([id, 2]) AS e ORDER BY e DESC LIMIT 1) FROM ds ORDER BY id",
        "SELECT list(e) FROM (SELECT unnest([id + 9, id]) e FROM ds WHERE id < 1 ORDER BY id)",
        "SELECT first_value(g IGNORE NULLS) OVER (ORDER BY id > 1 DESC) FROM ds ORDER BY id",
        "SELECT count(*) FROM (SELECT floor(random()) AS b FROM ds GROUP BY b)",
        "SELECT greatest(score, 1e300) FROM ds",
        "SELECT g AS k FROM ds GROUP BY 1 HAVING k IS NULL",
        "SELECT (SELECT max(z) FROM (SELECT unnest([id, 1]) z)) FROM ds ORDER BY id",
        "SELECT count(*) FROM ds, (SELECT unnest(string_split(g, ' ')))",
        "SELECT count(*) FROM (SELECT regexp_split_to_table(g, ' ') FROM ds)",
        "SELECT * FROM (SELECT DISTINCT id FROM ds ORDER BY id DESC) LIMIT 2",
        f"SELECT ARRAY{BACKWARDS}",
        f"SELECT any_value(id) FROM {BACKWARDS}",
        "SELECT first_value(nullif(id, 0) IGNORE NULLS) OVER () FROM ds",
        "SELECT row_number(ORDER BY id DESC) OVER () FROM ds ORDER BY id",
        "SELECT rank() OVER (ORDER BY g ROWS UNBOUNDED PRECEDING) FROM ds ORDER BY id",
        f"SELECT count(*) OVER (ORDER BY g {WHOLE} EXCLUDE GROUP) FROM ds ORDER BY id",
        "SELECT g, count(*) FROM ds GROUP BY g HAVING g IS NOT NULL ORDER BY g",
        "SELECT g IS NULL, count(*) FROM ds GROUP BY g IS NULL ORDER BY 1",
        "SELECT quantile_cont(score, 0.25 ORDER BY score DESC) FROM ds",
        "SELECT -id AS id FROM ds ORDER BY (id)",
        "SELECT histogram(g)['c'], histogram(id)[0] FROM ds",
    ],
)
def test_a_statement_means_what_it_does_to_duckdb(rows, text):
    with duckdb.connect() as plain:
        plain.register("ds", rows.sql("SELECT id, score, g"))
        expected = plain.sql(text).fetchall()
    assert list(zip(*rows.sql(text).to_pydict().values(), strict=True)) == expected


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("SELECT id WHERE 'dog' IN (SELECT unnest(labels))", [1]),
        ("SELECT id WHERE id IN (SELECT id + 1 WHERE id > 1)", [3]),
        ("SELECT max(n) FROM (SELECT m.n AS n)", [100]),
        ("SELECT n FROM ds d, (SELECT d.m.n + 0 AS n) ORDER BY n", [9, 10, 100, None]),
        ("SELECT id FROM ds a WHERE NOT EXISTS (SELECT 1 WHERE g = a.g AND id > a.id)", [1, 2, 3]),
        ("SELECT id FROM ds JOIN (SELECT unnest([id + 2]) AS n) ON n = id", [2, 3]),
        ("SELECT id WHERE (label, g) NOT IN (('cat', 'a b'))", [1, 2, 3]),
        ("SELECT arg_max(id, m.n)", [2]),
        ("SELECT m.z + 1", [None, 8, None, None]),
        ("SELECT m.z = true", [None, None, True, None]),
        ("SELECT len(m)", [2, 2, 2, 0]),
        ("SELECT id WHERE (label, id) IN (('dog', 1), ('cat', 0))", [0, 1]),
        ("SELECT id WHERE (label, id) != ('dog', 1)", [0, 2, 3]),
        ("SELECT id WHERE coalesce(score, 0.0) >= 0.7", [2, 3]),
    ],
)
def test_what_only_tsf_has(rows, text, values):
    assert rows.sql(text).column(0).to_pylist() == values


@pytest.mark.parametrize(
    ("name", "values", "ids"),
    [
        ("score", [0.1, None], [0]),
        ("id", np.ma.array([1, 2], mask=[0, 1]), [1]),
        ("id + 9007199254740992", pa.array([2**53 + 1, None]), [1]),
        ("id", pd.array([1, None], dtype="Int64"), [1]),
        ("g", pd.Series(["c", None]), [2]),
    ],
)
def test_a_bound_list_may_have_gaps(rows, name, values, ids):
    assert rows.query(f"SELECT * WHERE {name} IN :p", p=values).indices.tolist() == ids


def test_bound_labels_go_by_their_names(rows, ds):
    ds.create_tensor("label", "class_label", class_names=["dog", "cat"])
    ds.append({"label": "dog"})
    assert rows.query("SELECT * WHERE label IN :p", p=ds["label"]).indices.tolist() == [1, 2]
    assert rows.query("SELECT * WHERE id IN :p", p=ds["label"]).indices.tolist() == [0]


def test_a_window_after_a_join_goes_by_the_datasets_order(ds):
    ds.extend({"id": np.arange(3000)})
    ids = pa.table({"id": np.random.default_rng(0).permutation(50_000)})
    text = "SELECT DISTINCT first_value(id IGNORE NULLS) OVER () FROM ds JOIN ids USING (id)"
    assert ds.sql(text, ids=ids).column(0).to_pylist() == [0]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("SELECT id, random() AS r WHERE r < 0.5", "drawn anew"),
        ("SELECT arg_max(m.n)", "No function matches"),
        ("SELECT date()", "arguments that it does not take"),
        ("SELECT max(m.n) OVER ()", "holds numbers"),
        ("SELECT greatest(m.n, m.z)", "holds numbers"),
        ("SELECT label FROM ds INTERSECT SELECT 'dog'", "class_name"),
        ("SELECT 1 FROM ds, ds a RIGHT JOIN ds b ON a.id = b.id", "CROSS JOIN"),
        ("SELECT unnest({'a': 1, 'b': 2})", "Name its fields"),
        ("SELECT m->>'$..n'", "Unsupported"),
        ("FROM generate_series(1, 3) WITH ORDINALITY", "only for unnest"),
        ("WITH RECURSIVE r(k) USING KEY (k) AS (SELECT 1 UNION FROM r) FROM r", "USING KEY"),
    ],
)
def test_what_would_be_answered_wrongly_is_refused(rows, text, advice):
    with pytest.raises(tsf.QueryError, match=advice):
        rows.sql(text)
