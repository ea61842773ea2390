"""How well `shuffle=True` mixes rows that are stored sorted by class."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

import tsf
from benchmarks import report
from benchmarks.sources import BENCH_DIR
from benchmarks.studies import stored
from benchmarks.workloads import BATCH_SIZE

WINDOWS = [256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768, 100_000]
SEEDS, EPOCHS = range(5), 5
SHUFFLES = {
    '`"exact"`': {"shuffle": "exact"},
    "`True`": {"shuffle": True},
    "`True`, window of 256": {"shuffle": True, "shuffle_window": 256},
    "`False`": {"shuffle": False},
}


def run() -> str:
    return f"{quality()}\n{accuracy()}"


def quality() -> str:
    """100,000 rows of 3 KB: two copies of the source, in a view that is sorted by class."""
    ds = tsf.open(stored("small", copies=2), read_only=True)
    ds = ds[np.argsort(ds["y"].numpy(), kind="stable")]

    def classes(**options) -> float:
        with ds.batches(batch_size=BATCH_SIZE, drop_last=True, **options) as loader:
            return float(np.mean([len(set(batch["y"])) for batch in loader]))

    uniform = classes(shuffle="exact")
    shares = [classes(shuffle=True, shuffle_window=window) / uniform for window in WINDOWS]
    plot(shares, BENCH_DIR / "shuffle.svg")
    rows = [
        ["Window", *(f"{window:,}" for window in WINDOWS)],
        ["Classes, of uniform", *(f"{share:.0%}" for share in shares)],
    ]
    return f"{report.table(rows)}\n![Classes in a batch against the window](shuffle.svg)\n"


def plot(shares: list[float], path: Path) -> None:
    figure = Figure(figsize=(6.4, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(WINDOWS, [100 * share for share in shares], "o-")
    axes.set(xlabel="shuffle_window, of 100,000 rows", ylabel="Classes a batch,\n% of uniform")
    axes.set_ylim(50, 102)
    axes.grid(alpha=0.3)
    figure.savefig(path, metadata={"Date": None})


def accuracy() -> str:
    digits = load_digits()
    inputs = (digits.data / 16).astype(np.float32)
    held_out = np.arange(len(inputs)) % 5 == 0
    order = np.flatnonzero(~held_out)[np.argsort(digits.target[~held_out], kind="stable")]
    rows = [["`shuffle`", "Mean accuracy", "Range of 5 seeds"]]
    with tempfile.TemporaryDirectory() as path, tsf.create(path) as ds:
        ds.extend({"x": inputs[order], "y": digits.target[order]})
        for name, options in SHUFFLES.items():
            models = [trained(ds, seed, options) for seed in SEEDS]
            guesses = [model(torch.from_numpy(inputs[held_out])).argmax(1) for model in models]
            scores = [(guess.numpy() == digits.target[held_out]).mean() for guess in guesses]
            rows.append([name, f"{np.mean(scores):.1%}", f"{min(scores):.1%} to {max(scores):.1%}"])
    about = f"A small network, after {EPOCHS} epochs of scikit-learn's digits sorted by class."
    return f"{about}\n\n{report.table(rows)}"


def trained(ds: tsf.Dataset, seed: int, options: dict) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with ds.pytorch(batch_size=32, seed=seed, **options) as loader:
        for _ in range(EPOCHS):
            for batch in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(batch["x"]), batch["y"]).backward()
                optimizer.step()
    return model
