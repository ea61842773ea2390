import numpy as np
import pytest

import tsf


@pytest.fixture
def labels(ds):
    return ds.create_tensor("labels", htype="class_label", class_names=["cat", "dog", "0"])


def test_labels_are_given_by_name_or_number_and_read_as_int64(ds, labels):
    ds.extend({"labels": ["dog", 0, "0", ["dog", 0], [], np.uint8(1), None]})
    ds.extend({"labels": np.array(["dog", "cat"])})

    values = [None if value is None else value.tolist() for value in labels]
    assert values == [1, 0, 2, [1, 0], [], 1, None, 1, 0]
    assert {value.dtype for value in labels if value is not None} == {np.dtype(np.int64)}


@pytest.mark.parametrize("value", ["dgo", 3, -1, 0.5, ["cat", "cow"], [0, None], {"cat"}, b"cat"])
def test_what_is_no_class_is_refused(ds, labels, value):
    with pytest.raises(tsf.SchemaError, match="row 1"):
        ds.extend({"labels": ["cat", value]})
    assert (len(ds), labels.class_names) == (0, ["cat", "dog", "0"])


def test_a_near_name_is_suggested(ds, labels):
    with pytest.raises(tsf.SchemaError, match="Did you mean 'dog'"):
        ds.append({"labels": "dogs"})


def test_without_names_any_number_is_a_class(ds):
    ds.create_tensor("labels", htype="class_label")
    ds.append({"labels": 12345})
    assert ds["labels"][0] == 12345
    with pytest.raises(tsf.SchemaError):
        ds.append({"labels": "cat"})


def test_classes_are_added_and_renamed_under_version_control(ds, labels):
    ds.append({"labels": "dog"})
    first = ds.commit("Add")
    labels.add_class_names(["cow", "dog", "cow"])
    labels.rename_classes({"cat": "dog", "dog": "cat"})
    ds.append({"labels": "cow"})
    ds.commit("Change")

    assert tsf.open(ds.url)["labels"].class_names == ["dog", "cat", "0", "cow"]
    assert labels.numpy().tolist() == [1, 3]
    assert tsf.open(ds.url, version=first)["labels"].class_names == ["cat", "dog", "0"]


@pytest.mark.parametrize("mapping", [{"cow": "bull"}, {"cat": "dog"}, {"cat": 1}])
def test_a_bad_renaming_changes_nothing(labels, mapping):
    with pytest.raises(tsf.SchemaError):
        labels.rename_classes(mapping)
    assert labels.class_names == ["cat", "dog", "0"]


def test_many_class_names_are_stored_once(local_url, spy):
    ds = tsf.create(local_url)
    names = [np.random.default_rng(i).bytes(8).hex() for i in range(5000)]
    ds.create_tensor("labels", htype="class_label", class_names=names)
    ds.commit("Declare")

    spy.reset()
    with tsf.open(local_url) as ds:
        ds.append({"labels": names[-1]})
    assert sum(operation.bytes for operation in spy.of("put", "create")) < 2000
