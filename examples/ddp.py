"""Train with DistributedDataParallel, and resume from the last checkpoint after any kill.

    torchrun --standalone --nproc-per-node=2 examples/ddp.py /tmp/digits /tmp/digits.pt

Stop it and run it again, on any number of ranks that divides 48. If there is no dataset at the URL,
scikit-learn's handwritten digits are put there. Every rank must be able to read the checkpoint.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import tsf

GLOBAL_BATCH = 48
STEPS_A_CHECKPOINT = 10


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url", help="a dataset with the tensors images and labels")
    parser.add_argument("checkpoint", type=Path, help="resumed from if it exists")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    device = join_process_group()
    batch_size, rest = divmod(GLOBAL_BATCH, dist.get_world_size())
    if rest:
        parser.error(f"The number of ranks must divide {GLOBAL_BATCH}.")

    saved = torch.load(args.checkpoint, map_location="cpu") if args.checkpoint.exists() else None
    # The branch may have moved since, so a resumed run goes back to the commit that it began on.
    ds = tsf.open(args.url, version=saved["loader"]["commit"] if saved else newest_commit(args.url))
    held_out = np.arange(len(ds)) % 5 == 0
    options = {"batch_size": batch_size, "return_index": True, "device": device}
    training = ds[~held_out].pytorch(
        shuffle=True, decode={"images": tsf.RandomResizedCrop(16)}, **options
    )
    testing = ds[held_out].pytorch(decode={"images": tsf.Resize(16)}, **options)

    model = small_model(classes=len(ds["labels"].class_names)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": training}
    if saved:
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        say(f"Resuming after step {saved['step']}")

    # Without this option DDP regroups the gradients after its first step, so the first step of a
    # resumed run would round differently. Leave it out, and its warning, if that does not matter.
    parallel_model = DistributedDataParallel(model, find_unused_parameters=True)
    step = saved["step"] if saved else 0
    while training.epoch < args.epochs:
        for batch in training:
            train_on(batch, parallel_model, optimizer)
            step += 1
            if step % STEPS_A_CHECKPOINT == 0:
                save(args.checkpoint, parts, step)
        say(f"Finished epoch {training.epoch} of {args.epochs}")
    save(args.checkpoint, parts, step)

    evaluate(model, testing, device)
    dist.destroy_process_group()


def join_process_group():
    """Return this rank's device. Loaders that are made afterwards find their rank by themselves."""
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def newest_commit(url):
    """Rank 0 picks it, so that all ranks read the same version while others write."""
    commit = [None]
    if dist.get_rank() == 0:
        if not tsf.exists(url):
            create_digits(url)
        commit = [tsf.open(url).commit_id]
    dist.broadcast_object_list(commit)
    return commit[0]


def create_digits(url):
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images[..., np.newaxis] * 15).astype(np.uint8)  # from 0-16 to 0-240
    with tsf.create(url) as ds:
        ds.create_tensor("images", htype="image")
        ds.create_tensor("labels", htype="class_label", class_names=[str(n) for n in range(10)])
        ds.extend({"images": images, "labels": digits.target})


def small_model(classes):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(3 * 16 * 16, 128), nn.ReLU(), nn.Linear(128, classes)
    )


def train_on(batch, model, optimizer):
    scores = model(batch["images"] / 255)
    losses = nn.functional.cross_entropy(scores, batch["labels"], reduction="none")
    # DDP averages over ranks, so each row weighs the same on any number of them. A filler weighs
    # nothing, but its rank still joins the all-reduce.
    loss = losses[batch["index"] >= 0].sum() * dist.get_world_size() / GLOBAL_BATCH
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def save(path, parts, step):
    """All ranks hold the same state, so one writes it. A kill leaves the old file or the new."""
    if dist.get_rank() == 0:
        states = {name: part.state_dict() for name, part in parts.items()}
        unfinished = path.with_name(path.name + ".tmp")
        with unfinished.open("wb") as file:
            torch.save({**states, "step": step}, file)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)


@torch.no_grad()
def evaluate(model, loader, device):
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in loader:
        real = batch["index"] >= 0
        right = model(batch["images"] / 255).argmax(dim=1) == batch["labels"]
        counts += torch.stack([right[real].sum(), real.sum()])
    dist.all_reduce(counts)
    correct, rows = counts.tolist()
    say(f"Held-out accuracy: {correct / rows:.1%} of {rows:,} images")


def say(message):
    if dist.get_rank() == 0:
        print(message, flush=True)


if __name__ == "__main__":
    main()
