"""Walks of random graphs of commits, which take shortcuts, against plain sets."""

import random

import pytest

from tests.support import model
from tsf.storage import open_store
from tsf.version_control import commit as commits
from tsf.version_control.history import History

EMPTY = {"id": "", "schema": b"", "rows": None, "cells": []}


@pytest.mark.parametrize("seed", range(4))
def test_merge_bases_and_ancestry(memory_url, seed):
    store, draw, plain, made = open_store(memory_url), random.Random(seed), model.History(), []
    heads = [None] * 3
    for _ in range(25):
        line = draw.randrange(3)
        others = [draw.choice(made)] if made and draw.random() < 0.6 else []
        for _ in range(draw.choice([1, 2, 10, 70])):
            parents = list({c.id: c for c in [heads[line], *others] if c}.values())
            heads[line], others = (
                commits.write(store, commits.describe("", None), parents, EMPTY),
                [],
            )
            plain.add(heads[line].id, model.State(), [parent.id for parent in parents])
            made.append(heads[line])

    history = History(store)
    for first, second in (draw.choices(made, k=2) for _ in range(150)):
        bases = [base.id for base in history.merge_bases([first.id], [second.id])]
        assert sorted(bases) == sorted(plain.merge_bases([first.id], [second.id]))
        assert history.reaches([first.id], second) == (second.id in plain.ancestors(first.id))
        only_first = {commit.id for commit in history.only_before([first.id], [second.id])}
        assert only_first == plain.ancestors(first.id) - plain.ancestors(second.id)
