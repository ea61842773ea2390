import numpy as np
import pandas as pd
import pytest

import tsf
from tests.support.versions import at, columns_of, started


@pytest.fixture
def people(memory_url):
    ds = started(memory_url, id=[1, 2, 3], name=["a", "b", "c"], age=[10, 20, 30])
    yield ds
    ds.reset()


def as_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("form", [dict, as_rows, lambda c: iter(as_rows(c)), pd.DataFrame])
def test_known_keys_update_in_place_and_new_ones_append(people, form):
    ids, start = people.row_ids.tolist(), people.commit_id
    given = {"id": [9, 3, 7, 1], "name": ["i", "C", "g", None], "age": [90, 31, 70, 11]}
    people.upsert(form(given), "id")
    people.commit("Upsert")
    assert at(people.url) == {
        "id": [1, 2, 3, 9, 7],
        "name": [None, "b", "C", "i", "g"],
        "age": [11, 20, 31, 90, 70],
    }
    diff = people.diff(start)
    assert people.row_ids[:3].tolist() == ids and people.verify().ok
    assert (len(diff.added), len(diff.deleted), sorted(diff.updated)) == (2, 0, ["age", "name"])


def test_an_update_names_only_what_changes(people):
    people.upsert([], key="id")
    people.upsert({"id": [], "age": []}, key="id")
    assert not people.has_changes
    people.upsert([{"id": 2, "age": 21}, {"id": 1, "name": "A"}, {"id": 3}], key="id")
    people.upsert({"name": ["c"], "age": [33]}, key="name")
    assert columns_of(people) == {"id": [1, 2, 3], "name": ["A", "b", "c"], "age": [10, 21, 33]}


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([{"id": 1, "age": 0}, {"id": 4, "age": 0}], "key 4 is new.*'name'"),
        ({"id": [1, 4], "name": ["x", "y"]}, "key 4 is new.*'age'"),
        ([{"id": 1, "age": 0}, {"id": 2}, {"id": 1.0}], "Rows 0 and 2 .* key 1"),
        ([{"id": 1, "age": 0}, {"id": None}], "Row 1 .* no key"),
        ({"age": [0]}, "No value was given for 'id'"),
        ({"id": [1], "agge": [0]}, "Did you mean 'age'"),
        ([{"id": [1, 2], "age": 0}], "one number"),
        (
            [{"id": 1, "age": 0}, {"id": 2, "age": 0.5}],
            r"does not fit.* row 1 of those given.*'age'\)",
        ),
        ([{"id": 1, "agge": 0}], "no tensor 'agge'"),
        ({"id": 1, "age": 0}, "list or array"),
        ([(1, "a", 0)], "A row is a dict"),
    ],
)
def test_a_refusal_changes_nothing(people, rows, complaint):
    before = columns_of(people)
    with pytest.raises(tsf.SchemaError, match=complaint):
        people.upsert(rows, "id")
    assert columns_of(people) == before and not people.has_changes


def test_the_key_must_be_a_tensor_and_no_nan(ds):
    ds.upsert([{"x": 0.5}], "x")
    with pytest.raises(tsf.NotFoundError, match="'y'"):
        ds.upsert([{"x": 1.5}], "y")
    with pytest.raises(tsf.SchemaError, match="nan"):
        ds.upsert([{"x": np.nan}], "x")
    assert columns_of(ds) == {"x": [0.5]}


def test_every_row_with_the_key_is_updated_and_each_can_be_erased_alone(memory_url):
    ds = started(memory_url, k=["a", "b", "a", None], v=[0, 1, 2, 3])
    ds.upsert({"k": ["a"], "v": [7]}, "k")
    old = ds.commit("Upsert")
    ds.erase(0)
    assert columns_of(tsf.open(ds.url, version=old))["v"] == [None, 1, 7, 3]


def test_labels_views_and_a_buffer_that_is_used_again(ds):
    ds.create_tensor("label", "class_label", class_names=["cat", "dog"])
    ds.create_tensor("x")
    buffer = np.zeros(2)

    def rows():
        for label in "dog", "cat":
            buffer[:] += 1
            yield {"label": label, "x": buffer}

    ds.upsert(rows(), "label")
    first = ds[:]
    ds.upsert(rows(), "label")
    assert columns_of(ds) == {"label": [1, 0], "x": [[3, 3], [4, 4]]}
    ds.upsert(first[1:], "label")
    assert columns_of(ds) == {"label": [1, 0], "x": [[3, 3], [2, 2]]}


@pytest.mark.parametrize("indexed", [False, True])
def test_many_upserts_agree_with_a_dict(memory_url, small_pages, indexed):
    rng, model = np.random.default_rng(0), {f"k{i}": i for i in range(20)}
    ds = started(memory_url, k=list(model), v=list(model.values()))
    if indexed:
        ds.create_index("k", kind="key")
    for turn in range(8):
        given = {f"k{i}": int(rng.integers(1000)) for i in rng.permutation(60)[:15]}
        ds.upsert({"k": list(given), "v": list(given.values())}, "k")
        model |= given
        if turn % 2:
            ds.commit("Upsert")
    assert at(ds.url) == {"k": list(model), "v": list(model.values())}


def test_two_writers_that_update_different_keys_both_land(people):
    other = tsf.open(people.url)
    for handle, key in (people, 1), (other, 2):
        handle.upsert({"id": [key], "age": [0]}, "id")
    people.commit("One")
    other.commit("Two")
    assert at(people.url)["age"] == [0, 0, 30]
