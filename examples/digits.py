"""What the training examples share: scikit-learn's handwritten digits, and a way to learn them."""

import numpy as np
import torch
from torch import nn

import tsf

GLOBAL_BATCH = 48
STEPS_A_CHECKPOINT = 10


def add_to(ds):
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images[..., np.newaxis] * 15).astype(np.uint8)  # from 0-16 to 0-240
    ds.create_tensor("images", htype="image")
    ds.create_tensor("labels", htype="class_label", class_names=[str(n) for n in range(10)])
    ds.extend({"images": images, "labels": digits.target})


def open_or_create(url):
    if not tsf.exists(url):
        with tsf.create(url) as ds:
            add_to(ds)
    return tsf.open(url)


def loader(ds, *, training, world_size, device=None):
    """Every fifth row is held out. The loader finds its rank by itself."""
    held_out = np.arange(len(ds)) % 5 == 0
    return ds[~held_out if training else held_out].pytorch(
        batch_size=GLOBAL_BATCH // world_size,
        shuffle=training,
        decode={"images": tsf.RandomResizedCrop(16) if training else tsf.Resize(16)},
        return_index=True,
        device=device,
    )


def small_model(ds):
    torch.manual_seed(0)
    classes = len(ds["labels"].class_names)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(3 * 16 * 16, 128), nn.ReLU(), nn.Linear(128, classes)
    )


def loss(model, batch, world_size):
    """DDP averages over ranks, so this gives each row the same weight on any number of them.

    A filler weighs nothing, but its rank still joins the all-reduce.
    """
    scores = model(batch["images"] / 255)
    losses = nn.functional.cross_entropy(scores, batch["labels"], reduction="none")
    return losses[batch["index"] >= 0].sum() * world_size / GLOBAL_BATCH


def counts(model, batch):
    """How many rows the model has right, and how many there are. Fillers do not count."""
    real = batch["index"] >= 0
    right = model(batch["images"] / 255).argmax(dim=1) == batch["labels"]
    return torch.stack([right[real].sum(), real.sum()])


def accuracy_text(total_counts):
    correct, rows = total_counts.tolist()
    return f"Held-out accuracy: {correct / rows:.1%} of {rows:,} images"
