from collections import Counter

import numpy as np
import pytest

import tsf
from tests.support.streaming import flat


def places(views):
    return [view.indices.tolist() for view in views]


def test_parts_have_exact_sizes_and_each_row_once_in_order(ds):
    ds.extend({"x": np.arange(1001)})
    parts = places(ds.random_split([0.7, 0.2, 0.1], seed=3))
    assert list(map(len, parts)) == [701, 200, 100]
    assert sorted(flat(parts)) == list(range(1001)) and all(p == sorted(p) for p in parts)
    assert 400 < np.mean(parts[2]) < 600
    assert parts == places(ds.random_split([701, 200, 100], seed=3))
    assert parts != places(ds.random_split([0.7, 0.2, 0.1], seed=4))
    assert list(map(len, ds.random_split([0, 1, 0]))) == [0, 1001, 0]
    for options in {}, {"by": "x"}, {"stratify": "x"}:
        assert places(ds[:0].random_split([0.5, 0.5], **options)) == [[], []]


def test_a_seed_splits_as_it_always_has(ds):
    ds.extend({"n": np.arange(10), "name": list("abcdefghij")})
    held_out = [places(ds.random_split([0.5, 0.5], by=by))[1] for by in (None, "n", "name")]
    assert held_out == [[1, 4, 5, 7, 9], [0, 1, 2, 4, 5, 7, 9], [1, 2, 8, 9]]


@pytest.mark.parametrize("fractions", [[], [0.5], [0.8, 0.3], [1.5, -0.5], [np.nan], 0.8, "1"])
def test_fractions_must_add_up(ds, fractions):
    ds.extend({"x": np.arange(5)})
    with pytest.raises(ValueError, match="add up to 1"):
        ds.random_split(fractions)


@pytest.mark.parametrize("value_of", [int, float, str, lambda n: {"n": n}, lambda n: [n, 1]])
def test_groups_stay_together_and_appends_move_no_row(ds, value_of):
    groups = np.random.default_rng(0).integers(0, 400, 1500).tolist()
    values = [value_of(group) if group else None for group in groups]
    ds.extend({"patient": values[:1000]})
    before = places(ds.random_split([0.75, 0.25], by="patient"))
    ds.extend({"patient": values[1000:]})
    after = places(ds.random_split([0.75, 0.25], by="patient"))
    assert [[row for row in part if row < 1000] for part in after] == before
    train, held = ({groups[row] for row in part} for part in after)
    assert not train & held and 70 < len(held) < 130


def test_equal_values_go_the_same_way_however_they_are_stored(ds):
    numbers = np.arange(-50, 50)
    ds.extend({"narrow": numbers.astype(np.int8), "wide": numbers})
    ds.create_tensor("ab", "json")[:] = [{"a": n, "b": 0} for n in numbers]
    ds.create_tensor("ba", "json")[:] = [{"b": 0, "a": n} for n in numbers]
    splits = [places(ds.random_split([0.5, 0.5], by=name)) for name in ds.tensors]
    assert splits[0] == splits[1] and splits[2] == splits[3]


def test_each_class_is_shared_out_in_proportion(ds):
    ds.create_tensor("labels", "class_label", class_names=["a", "b", "c"])
    ds.extend({"labels": ["a"] * 600 + ["b"] * 90 + ["c"] * 10 + [None] * 20})
    for seed in range(5):
        _, held = ds.random_split([0.8, 0.2], seed=seed, stratify="labels")
        assert Counter(held["labels"]) == {0: 120, 1: 18, 2: 2, None: 4}
    with pytest.raises(tsf.NotFoundError, match="Did you mean 'labels'"):
        ds.random_split([1], stratify="lables")


def test_rare_classes_do_not_all_go_one_way(ds):
    ds.extend({"labels": np.append(np.zeros(500, int), np.arange(1, 501))})
    _, held = ds.random_split([0.8, 0.2], stratify="labels")
    assert len(held) == 200 and 85 < np.count_nonzero(held["labels"].numpy()) < 115


def test_whole_groups_are_stratified(ds):
    patients = np.arange(500) // 5
    ds.extend({"patient": patients, "ill": patients < 10})
    train, held = ds.random_split([0.8, 0.2], by="patient", stratify="ill")
    assert not set(train["patient"]) & set(held["patient"])
    assert Counter(held["ill"]) == {False: 90, True: 10}
