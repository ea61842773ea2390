"""Generated tensor expressions, against the same worked out row by row with NumPy."""

import operator
import random

import numpy as np
import pytest

import tsf

ROWS = 40
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARISONS = {"=": operator.eq, "==": operator.eq, "!=": operator.ne, "<": operator.lt}
COMPARISONS |= {">": operator.gt, ">=": operator.ge, "<=": operator.le}


def of_some(reduction):
    return lambda array: reduction(array) if array.size else None


REDUCTIONS = {
    "array_sum": np.sum,
    "count_nonzero": np.count_nonzero,
    "array_min": of_some(np.min),
    "array_max": of_some(np.max),
    "array_argmax": of_some(np.argmax),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """`grid` is light, and comes with the scan; `wide` is heavy, and is asked for by the row."""
    rng = np.random.default_rng(7)
    rows = [
        {
            "n": int(rng.integers(-2, 3)),
            "grid": rng.integers(0, 256, (rng.integers(0, 5), rng.integers(1, 4)), np.uint8),
            "wide": rng.integers(-9, 9, (rng.integers(2, 5), 30)),
        }
        for _ in range(ROWS)
    ]
    for number in range(3, ROWS, 7):
        rows[number][["n", "grid", "wide"][number % 3]] = None
    with tsf.create(tmp_path_factory.mktemp("numpy") / "ds") as ds:
        ds.extend(rows)
    return ds, rows


def applied(text, function, *parts):
    """An expression is its text, and a function of a row. None, like NULL, spreads."""

    def value(row):
        values = [part[1](row) for part in parts]
        try:
            return None if any(each is None for each in values) else function(*values)
        except IndexError:
            return None

    return text.format(*(part[0] for part in parts)), value


def tensor(name):
    return name, lambda row: None if row[name] is None else np.asarray(row[name], np.int64)


def constant(value):
    return str(value), lambda row: value


def some_slice(draw):
    start, stop = (draw.choice([None, None, -3, -1, 0, 1, 2, 5]) for _ in range(2))
    step = draw.choice([None, None, 2, -1, -2])
    parts = ["" if part is None else str(part) for part in (start, stop, step)]
    return ":".join(parts if step else parts[:2]), slice(start, stop, step)


def matrix(draw, depth):
    if not depth:
        return tensor(draw.choice(["grid", "wide"]))
    inner = matrix(draw, depth - 1)
    if draw.random() < 0.5:
        (a, first), (b, second) = some_slice(draw), some_slice(draw)
        return applied(f"({{}})[{a}, {b}]", lambda x: x[first, second], inner)
    sign = draw.choice(list(ARITHMETIC))
    other = draw.choice([inner, number(draw, depth - 1)])
    return applied(f"({{}} {sign} {{}})", ARITHMETIC[sign], inner, other)


def array(draw, depth):
    inner, index = matrix(draw, depth), draw.randint(-3, 3)
    text, cut = some_slice(draw)
    return draw.choice(
        [
            inner,
            applied(f"({{}})[{text}, {index}]", lambda x: x[cut, index], inner),
            applied(f"({{}})[..., {index}]", lambda x: x[..., index], inner),
            applied("({})[{}]", lambda x, i: x[int(i)], inner, tensor("n")),
            applied("array_sum({}, axis=0)", lambda x: x.sum(axis=0), inner),
            applied("({} % 7)", lambda x: x % 7, inner),
        ]
    )


def number(draw, depth):
    if not depth:
        return draw.choice([constant(draw.randint(0, 200)), constant(2), tensor("n")])
    inner, i, j = matrix(draw, depth - 1), draw.randint(-3, 3), draw.randint(-2, 2)
    name, sign = draw.choice(list(REDUCTIONS)), draw.choice(list(ARITHMETIC))
    element = applied(f"({{}})[{i}, {j}]", lambda x: x[i, j], inner)
    return draw.choice(
        [
            element,
            applied(f"shape({{}})[{j % 2}]", lambda x: x.shape[j % 2], inner),
            applied(f"{name}({{}})", REDUCTIONS[name], array(draw, depth - 1)),
            applied(f"({{}} {sign} {{}})", ARITHMETIC[sign], element, number(draw, depth - 1)),
            applied("({} // -3 + {} % -4)", lambda x, y: x // -3 + y % -4, element, element),
        ]
    )


def condition(draw, depth):
    sign, word = draw.choice(list(COMPARISONS)), draw.choice(["any", "all"])
    compare, values, value = COMPARISONS[sign], array(draw, depth - 1), number(draw, depth - 1)
    reduction = getattr(np, word)
    return draw.choice(
        [
            applied(f"{{}} {sign} {{}}", compare, number(draw, depth), value),
            applied(
                f"{word}({{}} {sign} {{}})", lambda x, y: reduction(compare(x, y)), values, value
            ),
            applied("contains({}, {})", lambda x, y: (x == y).any(), values, value),
        ]
    )


def plain(value):
    return None if value is None else np.asarray(value).tolist()


@pytest.mark.parametrize("seed", range(6))
def test_tables_and_views_hold_what_numpy_works_out(data, seed):
    (ds, rows), draw = data, random.Random(seed)
    for _ in range(5):
        parts = [make(draw, draw.randint(1, 2)) for make in (array, number, number, condition)]
        text = "SELECT " + ", ".join(f"{part[0]} AS c{i}" for i, part in enumerate(parts))
        table, view = ds.sql(text), ds.query(text)
        for i, (_, value) in enumerate(parts):
            expected = [plain(value(row)) for row in rows]
            assert table[f"c{i}"].to_pylist() == expected, parts[i][0]
            assert list(map(plain, view[f"c{i}"].numpy(aslist=True))) == expected, parts[i][0]
            shapes = [None if value(row) is None else np.shape(value(row)) for row in rows]
            assert list(view[f"c{i}"].shapes()) == shapes, parts[i][0]


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_picked_and_ordered_as_python_would(data, seed):
    (ds, rows), draw = data, random.Random(seed)
    for _ in range(10):
        (a, first), (b, second), (c, key) = condition(draw, 2), condition(draw, 1), number(draw, 1)
        word, either = draw.choice([("AND", all), ("OR", any)])
        kept = [i for i, row in enumerate(rows) if either([first(row), second(row)])]
        kept.sort(key=lambda i: (key(rows[i]) is None, -(key(rows[i]) or 0)))
        text = f"SELECT * WHERE {a} {word} {b} ORDER BY {c} DESC LIMIT 25"
        assert ds.query(text).indices.tolist() == kept[:25], text
