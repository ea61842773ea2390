"""Train with Lightning, whose own checkpoint carries the loader's place in the epoch.

    python examples/lightning_resume.py /tmp/digits /tmp/digits-run --devices 2

Stop it and run it again. If there is no dataset at the URL, scikit-learn's handwritten digits are
put there.
"""

import argparse
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import tsf

GLOBAL_BATCH = 48
STEPS_A_CHECKPOINT = 10


class Images(lightning.LightningDataModule):
    """Makes its loaders when Lightning asks, because only then do they find their rank."""

    def __init__(self, url):
        super().__init__()
        self.url, self.commit = url, tsf.open(url).commit_id

    # The branch may have moved, so a resumed run goes back to the commit that it began on.
    def state_dict(self):
        return {"commit": self.commit}

    def load_state_dict(self, state):
        self.commit = state["commit"]

    def train_dataloader(self):
        return self.loader(
            held_out=False, shuffle=True, decode={"images": tsf.RandomResizedCrop(16)}
        )

    def val_dataloader(self):
        return self.loader(held_out=True, decode={"images": tsf.Resize(16)})

    def loader(self, held_out, **options):
        ds = tsf.open(self.url, version=self.trainer.strategy.broadcast(self.commit))
        rows = (np.arange(len(ds)) % 5 == 0) == held_out
        batch_size = GLOBAL_BATCH // self.trainer.world_size
        return ds[rows].pytorch(batch_size=batch_size, return_index=True, **options)


class Classifier(lightning.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(3 * 16 * 16, 128), nn.ReLU(), nn.Linear(128, classes)
        )

    def forward(self, images):
        return self.layers(images / 255)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=3e-3)

    def training_step(self, batch):
        losses = nn.functional.cross_entropy(
            self(batch["images"]), batch["labels"], reduction="none"
        )
        # DDP averages over ranks, so each row weighs the same, and a filler nothing.
        return losses[batch["index"] >= 0].sum() * self.trainer.world_size / GLOBAL_BATCH

    def on_validation_epoch_start(self):
        self.counts = torch.zeros(2, dtype=torch.int64, device=self.device)

    def validation_step(self, batch):
        real = batch["index"] >= 0
        right = self(batch["images"]).argmax(dim=1) == batch["labels"]
        self.counts += torch.stack([right[real].sum(), real.sum()])

    def on_validation_epoch_end(self):
        correct, rows = self.trainer.strategy.reduce(self.counts, reduce_op="sum").tolist()
        if not self.trainer.sanity_checking:
            self.print(f"Held-out accuracy: {correct / rows:.1%} of {rows:,} images")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url", help="a dataset with the tensors images and labels")
    parser.add_argument("folder", type=Path, help="for checkpoints; the newest is resumed from")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--devices", type=int, default=1)
    args = parser.parse_args()

    if not tsf.exists(args.url):  # Lightning starts the other ranks later, in fit().
        create_digits(args.url)
    torch.manual_seed(0)
    model = Classifier(classes=len(tsf.open(args.url)["labels"].class_names))
    checkpoints = ModelCheckpoint(
        args.folder, every_n_train_steps=STEPS_A_CHECKPOINT, save_last=True
    )
    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        devices=args.devices,
        callbacks=[checkpoints],
        logger=False,
        enable_progress_bar=False,
    )
    last = args.folder / "last.ckpt"
    trainer.fit(model, Images(args.url), ckpt_path=last if last.exists() else None)


def create_digits(url):
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images[..., np.newaxis] * 15).astype(np.uint8)  # from 0-16 to 0-240
    with tsf.create(url) as ds:
        ds.create_tensor("images", htype="image")
        ds.create_tensor("labels", htype="class_label", class_names=[str(n) for n in range(10)])
        ds.extend({"images": images, "labels": digits.target})


if __name__ == "__main__":
    main()
