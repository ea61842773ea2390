"""What the first release stored must open, whole, in every later one."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import tsf
from tests.golden import (
    FORMAT_1,
    LINKED_BYTES,
    LINKED_URL,
    LOADERS,
    as_json,
    digest_of,
    put_linked_file,
    reader,
    table_of,
)
from tests.golden.make import build, tiny_parts, twice

EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.fixture
def url(tmp_path):
    return shutil.copytree(FORMAT_1 / "dataset", tmp_path / "dataset")


def opened(url, version=None):
    return tsf.open(url, version=version, allow_links=put_linked_file())


def contents(ds):
    return {"row_ids": ds.row_ids.tolist(), "table": table_of(ds)}


def read_by_the_page(url, version):
    row_ids, columns = reader.Reader(url, {LINKED_URL: LINKED_BYTES}.get).read(version)
    return {"row_ids": row_ids, "table": {name: as_json(v) for name, v in columns.items()}}


@pytest.mark.parametrize("version", EXPECTED["versions"])
def test_every_version_has_its_values(url, version):
    assert contents(opened(url, version)) == EXPECTED["versions"][version]


@pytest.mark.parametrize("version", EXPECTED["versions"])
def test_the_formats_page_is_enough_to_read_them(url, version):
    assert read_by_the_page(url, version) == EXPECTED["versions"][version]
    assert "import tsf" not in (source := Path(reader.__file__).read_text())
    assert "from tsf" not in source.partition('"""\n')[2]


def test_the_formats_page_is_enough_to_read_what_is_written_today(local_url):
    put_linked_file()
    with tiny_parts():
        ds = build(local_url)
    assert read_by_the_page(local_url, "main") == contents(ds)
    assert table_of(ds) == EXPECTED["versions"]["main"]["table"]


def test_its_history_and_descriptions(url):
    ds = opened(url)
    log = list(ds.log())
    assert [[c.id, list(c.parents), c.message, c.time.isoformat()] for c in log] == EXPECTED["log"]
    assert {"tags": ["long", 1]} in [commit.metadata for commit in log]
    assert (ds.info, ds["n"].info) == ({"licence": {"name": "none"}}, {"unit": "rows"})
    assert ds["label"].class_names == ["cat", "dog", "fox", "eel"]
    assert ds["joints"].options == {"keypoint_names": ["head", "tail"], "skeleton": [[0, 1]]}
    assert ds["file"].links()[2] == LINKED_URL
    assert ds.verify().ok
    with pytest.raises(tsf.NotFoundError, match="expired"):
        opened(url, log[-1].id)


def test_its_saved_view(url):
    ds = opened(url)
    assert table_of(ds.load_view("picked")) == EXPECTED["picked"]
    assert ds.views["picked"].queries[0]["parameters"] == {"more": 1}


def test_its_indexes(url):
    ds = opened(url)
    kinds = [(index.tensor, index.kind, index.rows, index.pending) for index in ds.indexes]
    assert kinds == [
        ("n", "key", 10, 1),
        ("words", "text", 11, 0),
        ("words", "key", 11, 0),
        ("vector", "cosine", 11, 0),
    ]
    assert ds.lookup("n", [30, 77, 1, 100]).indices.tolist() == [3, 1, 0]
    assert ds.lookup("words", ds["words"][4]).indices.tolist() == [4]
    assert sorted(ds.search("words", "blue").indices) == [0, 3, 5, 10]
    assert len(ds.search("words", "好き", k=20)) == 11
    assert ds.search("vector", ds["vector"][6], k=1).indices.tolist() == [6]


def test_its_work_goes_on_where_it_stopped(url):
    ds = opened(url)
    assert ds.compute("doubled", twice, ["n"], version="1").rows == 1
    assert ds.ingest(range(6, 12), pytest.fail, job="rows").rows == 0


def test_it_can_be_merged_tidied_and_copied(url, tmp_path):
    ds = opened(url, "side")
    ds["label"][0] = "eel"
    ds.commit("Relabel")
    ds.checkout("main")
    ds.merge("side")
    ds.compact()
    ds.gc(older_than=timedelta(0))
    tsf.copy(url, tmp_path / "copy")

    table = dict(EXPECTED["versions"]["main"]["table"])
    table["label"] = [{"dtype": "<i8", "shape": [], "values": "3"}, *table["label"][1:]]
    assert table_of(opened(tmp_path / "copy")) == table


@pytest.mark.parametrize("name", LOADERS)
def test_its_loaders_resume(url, name):
    loader, saved = LOADERS[name](opened(url, "many")), EXPECTED["loaders"][name]
    loader.load_state_dict(saved["state"])
    assert [digest_of(loader), digest_of(loader)] == [saved["rest"], saved["next"]]
