"""Generated statements on scalar tables with nulls, against SQLite."""

import random
import sqlite3

import pyarrow as pa
import pytest

import tsf


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    draw = random.Random(1)

    def some(values, count):
        return [draw.choice([None, *values]) for _ in range(count)]

    own = {"id": list(range(60)), "a": some(range(-3, 4), 60), "b": some([0.5, -1.25, 2.0], 60)}
    own["t"] = some(["", "ant", "bee", "it's"], 60)
    other = {"a": some(range(-1, 6), 9), "w": some(range(4), 9)}
    with tsf.create(tmp_path_factory.mktemp("sqlite") / "ds") as ds:
        for name, dtype in {"id": "int64", "a": "int8", "b": "float32"}.items():
            ds.create_tensor(name, dtype=dtype)
        ds.create_tensor("t", htype="text")
        ds.extend(own)
    database = sqlite3.connect(":memory:")
    for name, columns in {"ds": own, "p": other}.items():
        database.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
        marks = ", ".join("?" * len(columns))
        database.executemany(
            f"INSERT INTO {name} VALUES ({marks})", zip(*columns.values(), strict=True)
        )
    yield ds, pa.table(other), database
    database.close()


def number(draw, depth=2):
    if not depth:
        return draw.choice(["ds.a", "ds.a", "b", "id", str(draw.randint(0, 4)), "100"])
    x, y = number(draw, depth - 1), number(draw, depth - 1)
    forms = [x, f"({x} + {y})", f"({x} - {y})", f"({x} * {y})", f"abs({x})", f"coalesce({x}, {y})"]
    case = f"CASE WHEN {condition(draw, 0)} THEN {x} ELSE {y} END"
    return draw.choice([*forms, case, "length(t)", "(ds.a % 2)", f"nullif({x}, 2)"])


def condition(draw, depth=2):
    if depth:
        x, y = condition(draw, depth - 1), condition(draw, depth - 1)
        compared = f"{number(draw, 1)} {draw.choice(['<', '>', '>=', '=', '<>'])} {number(draw, 1)}"
        return draw.choice([compared, f"({x} AND {y})", f"({x} OR {y})", f"NOT ({x})"])
    x = number(draw, 0)
    return draw.choice(
        [
            *(f"{x} IS NULL", "t IS NOT NULL", f"{x} > 0", f"{x} BETWEEN -1 AND 2", "id < 0"),
            *(f"{x} IN (0, 1, 2, 3, 5, 8)", f"{x} NOT IN (1, NULL)", "t LIKE '%t%'", "t = 'it''s'"),
            *(f"{x} IN (SELECT w FROM p)", f"{x} NOT IN (SELECT w FROM p WHERE w > 0)"),
            *("EXISTS (SELECT 1 FROM p q WHERE q.a = ds.a)", "b > (SELECT min(w) FROM p)"),
        ]
    )


def statement(draw):
    x, y, c, d = number(draw), number(draw), condition(draw), condition(draw)
    join = draw.choice(["JOIN", "LEFT JOIN", "FULL JOIN", "RIGHT JOIN"])
    both = draw.choice(["UNION", "UNION ALL", "INTERSECT", "EXCEPT"])
    window = draw.choice(["rank()", "count(b)", f"sum({y})", "dense_rank()"])
    return draw.choice(
        [
            f"SELECT {x}, {y}, t FROM ds WHERE {c}",
            f"SELECT DISTINCT {x}, t FROM ds WHERE {c}",
            f"SELECT count(*), count({x}), sum({x}), min({y}), max(t) FROM ds WHERE {c}",
            f"SELECT t, ds.a AS g, sum({x}) FROM ds WHERE {c} GROUP BY t, g HAVING count(*) > 1",
            f"SELECT id, a, w, {x} FROM ds {join} p USING (a) WHERE {c}",
            f"SELECT w, count(DISTINCT t) FROM ds {join} p ON ds.a = p.w AND b > 0 GROUP BY 1",
            f"SELECT {x}, t FROM ds WHERE {c} {both} SELECT {y}, t FROM ds WHERE {d}",
            f"SELECT id, {window} OVER (PARTITION BY t ORDER BY ds.a NULLS LAST) FROM ds WHERE {c}",
            f"WITH k AS (SELECT *, {x} AS x FROM ds WHERE {c}) SELECT x, t FROM k ds WHERE {d}",
            f"SELECT id, x FROM ds JOIN (SELECT t, max({x}) x FROM ds GROUP BY t) v USING (t)",
        ]
    )


def in_order(rows):
    return sorted(
        rows,
        key=lambda row: [
            (value is None, value or 0 if not isinstance(value, str) else value) for value in row
        ],
    )


@pytest.mark.parametrize("seed", range(6))
def test_answers_are_sqlites(tables, seed):
    (ds, other, database), draw = tables, random.Random(seed)
    for _ in range(20):
        text = statement(draw)
        answer = zip(*ds.sql(text, p=other).to_pydict().values(), strict=True)
        assert in_order(answer) == in_order(database.execute(text)), text


@pytest.mark.parametrize("seed", range(3))
def test_views_have_sqlites_rows_with_ties_in_dataset_order(tables, seed):
    (ds, other, database), draw = tables, random.Random(seed)
    for _ in range(15):
        source = draw.choice(["ds", "p JOIN ds ON p.w = ds.a", "(SELECT * FROM ds) ds"])
        picked = f"FROM {source} WHERE {condition(draw)}"
        key = draw.choice(["", f"{number(draw)} + ds.a {draw.choice(['ASC', 'DESC'])}"])
        limit = draw.choice(["", "LIMIT 7", "LIMIT 5 OFFSET 3", "LIMIT 0"])
        ours = f"SELECT ds.* {picked} {key and 'ORDER BY ' + key} {limit}"
        theirs = f"SELECT id {picked} ORDER BY {key and key + ' NULLS LAST,'} id {limit}"
        expected = [row for (row,) in database.execute(theirs)]
        assert ds.query(ours, p=other).indices.tolist() == expected, ours
