"""Runs a training script as it is, and notes each batch that a loader gives this rank.

    watched_rank.py FOLDER BATCHES SCRIPT ARGS

After BATCHES batches the rank dies by SIGKILL. FOLDER/RANK.jsonl gets a line for each batch, with
each row's position and a checksum of its image.
"""

import json
import os
import runpy
import signal
import sys
import zlib
from itertools import count
from pathlib import Path

import tsf


def watch(log, batches_to_live):
    batches_of, given = tsf.Loader.__iter__, count()

    def watched(loader):
        for batch in batches_of(loader):
            if next(given) == batches_to_live:
                os.kill(os.getpid(), signal.SIGKILL)
            checksums = [zlib.crc32(image.cpu().numpy().tobytes()) for image in batch["images"]]
            rows = list(zip(batch["index"].tolist(), checksums, strict=True))
            print(json.dumps(rows), file=log, flush=True)
            yield batch

    tsf.Loader.__iter__ = watched


if __name__ == "__main__":
    _, folder, batches, *sys.argv = sys.argv
    with Path(folder, f"{os.environ['RANK']}.jsonl").open("w") as log:
        watch(log, float(batches))
        sys.path.insert(0, str(Path(sys.argv[0]).parent))  # As Python does for a script.
        runpy.run_path(sys.argv[0], run_name="__main__")
