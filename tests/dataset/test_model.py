"""Random writes, commits and checkouts, against a model made of plain lists."""

import copy
import pickle
import uuid

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import tsf

KINDS = {
    "number": ({"dtype": "int16"}, st.integers(-9, 9)),
    "array": ({"dtype": "int32"}, st.lists(st.integers(0, 9), max_size=12)),
    "packed": ({"dtype": "int64", "chunk_compression": "lz4"}, st.lists(st.just(1), max_size=30)),
    "text": ({"htype": "text"}, st.text("aé", max_size=40)),
}


def values_of(name):
    return st.none() | KINDS[name.rstrip("0123456789")][1]


def plain(value):
    return value.tolist() if hasattr(value, "tolist") else value


def columns_of(readable):
    return {name: [plain(value) for value in tensor] for name, tensor in readable.tensors.items()}


on_a_branch = precondition(lambda self: self.branch is not None)
with_rows = precondition(lambda self: self.branch is not None and self.length > 0)


class Machine(RuleBasedStateMachine):
    """A state is a dict from each tensor's name to a list of its values."""

    def __init__(self):
        super().__init__()
        self.url = f"memory://{uuid.uuid4().hex}"
        self.ds = tsf.create(self.url)
        for kind in ("number", "array"):
            self.ds.create_tensor(kind, **KINDS[kind][0])
        self.state = {"number": [], "array": []}
        self.head, self.branch = self.ds.commit("Start"), "main"
        self.commits = {self.head: copy.deepcopy(self.state)}
        self.names = {"main": self.head}
        self.views, self.counter = [], 0

    def teardown(self):
        self.ds.reset()
        for commit_id, state in self.commits.items():
            assert columns_of(tsf.open(self.url, version=commit_id)) == state
        for view, state in self.views:
            assert columns_of(view) == state
        tsf.delete(self.url)

    @property
    def length(self):
        return len(next(iter(self.state.values())))

    def fresh(self, prefix):
        self.counter += 1
        return f"{prefix}{self.counter}"

    def draw_rows(self, data, most):
        row = st.fixed_dictionaries({name: values_of(name) for name in self.state})
        return data.draw(st.lists(row, min_size=1, max_size=most))

    def draw_positions(self, data):
        return data.draw(st.lists(st.integers(0, self.length - 1), min_size=1, max_size=6))

    def add(self, rows):
        for name, values in self.state.items():
            values += [row[name] for row in rows]

    @on_a_branch
    @rule(
        data=st.data(), how=st.sampled_from(["append", "rows", "columns"]), times=st.integers(1, 9)
    )
    def write_rows(self, data, how, times):
        rows = self.draw_rows(data, 4) * times
        if how == "append":
            for row in rows:
                self.ds.append(row)
        elif how == "rows":
            self.ds.extend(iter(rows))
        else:
            self.ds.extend({name: [row[name] for row in rows] for name in self.state})
        self.add(rows)

    @on_a_branch
    @rule(data=st.data(), in_block=st.booleans())
    def fail_halfway(self, data, in_block):
        rows = [*self.draw_rows(data, 4) * 5, dict.fromkeys(self.state, object())]
        with pytest.raises(tsf.SchemaError):
            if not in_block:
                self.ds.extend(rows)
            with self.ds:
                self.ds.delete_rows(slice(None, None, 2))
                for row in rows:
                    self.ds.append(row)

    @with_rows
    @rule(data=st.data(), singly=st.booleans())
    def update(self, data, singly):
        name, positions = data.draw(st.sampled_from(list(self.state))), self.draw_positions(data)
        values = [data.draw(values_of(name)) for _ in positions]
        if not singly:
            self.ds[name][positions] = values
        for position, value in zip(positions, values, strict=True):
            self.state[name][position] = value
            if singly:
                self.ds[name][position] = value

    @with_rows
    @rule(data=st.data(), by_view=st.booleans())
    def delete(self, data, by_view):
        positions = self.draw_positions(data)
        self.ds.delete_rows(self.ds[positions] if by_view else positions)
        for values in self.state.values():
            values[:] = [value for i, value in enumerate(values) if i not in positions]

    @on_a_branch
    @rule(kind=st.sampled_from(list(KINDS)))
    def create_tensor(self, kind):
        name = self.fresh(kind)
        self.ds.create_tensor(name, **KINDS[kind][0])
        self.state[name] = [None] * self.length

    @on_a_branch
    @rule(data=st.data(), keep=st.booleans())
    def rename_or_delete_tensor(self, data, keep):
        old = data.draw(st.sampled_from(list(self.state)))
        if keep or len(self.state) == 1:
            new = self.fresh(old.rstrip("0123456789"))
            self.ds.rename_tensor(old, new)
            self.state[new] = self.state[old]
        else:
            self.ds.delete_tensor(old)
        del self.state[old]

    @on_a_branch
    @rule(reopen=st.booleans(), tag=st.booleans())
    def commit(self, reopen, tag):
        parent, self.head = self.head, self.ds.commit("Commit")
        self.commits[self.head], self.names[self.branch] = copy.deepcopy(self.state), self.head
        assert next(self.ds.log()).parents == (parent,)
        if tag:
            self.ds.tag(name := self.fresh("tag"))
            self.names[name] = self.head
        if reopen:
            self.ds = tsf.open(self.url, version=self.branch)

    @rule()
    def start_branch(self):
        self.branch = self.fresh("branch")
        self.ds.checkout(self.branch, create=True)
        self.names[self.branch] = self.head

    @rule(data=st.data())
    def reset_and_check_out(self, data):
        version = data.draw(st.sampled_from([*self.names, *range(len(self.commits))]))
        version = version if version in self.names else list(self.commits)[version]
        self.ds.reset()
        self.ds.checkout(version)
        self.branch = version if version.startswith(("main", "branch")) else None
        self.head = self.names.get(version, version)
        self.state = copy.deepcopy(self.commits[self.head])

    @with_rows
    @rule(data=st.data(), pickled=st.booleans())
    def keep_a_view(self, data, pickled):
        positions = self.draw_positions(data)
        view = pickle.loads(pickle.dumps(self.ds[positions])) if pickled else self.ds[positions]
        self.views.append((view, {n: [v[i] for i in positions] for n, v in self.state.items()}))

    @rule()
    def read_every_way(self):
        """A rule and not an invariant, so that several writes can gather between reads."""
        assert columns_of(self.ds) == self.state
        streamed = list(self.ds.batches(batch_size=7))
        for name, values in self.state.items():
            tensor = self.ds[name]
            assert [plain(tensor[i]) for i in range(self.length)] == values
            assert [plain(value) for batch in streamed for value in batch[name]] == values
            assert tensor.shapes() == [None if v is None else np.shape(v) for v in values]
            lengths = {len(value) for value in values if isinstance(value, list)}
            axes = () if not lengths else (None,) if len(lengths) > 1 else tuple(lengths)
            assert tensor.shape == (self.length, *axes)

    @invariant()
    def place_and_length_agree(self):
        found = self.ds.branch, self.ds.commit_id, len(self.ds)
        assert found == (self.branch, self.head, self.length)


def test_a_dataset_acts_as_plain_lists(small_pages):
    quick = settings(max_examples=60, stateful_step_count=40, deadline=None, derandomize=True)
    run_state_machine_as_test(Machine, settings=quick)
