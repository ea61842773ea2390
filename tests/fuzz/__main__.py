"""Fuzzes a parser with atheris, which must be installed: python -m tests.fuzz TARGET SECONDS

It goes on past a fault, and prints each distinct one with its input, which is also saved. A hang
or a huge allocation ends the run.
"""

import argparse
import os
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import atheris

from tests.fuzz import TARGETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("seconds", type=int)
arguments = parser.parse_args()

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
with atheris.instrument_imports(include=["tsf"]):
    target = import_module(f"tests.fuzz.{arguments.target}")
    for seed in (seeds := target.seeds())[:50]:  # Some modules are imported on first use.
        target.check(seed)

folder = Path(tempfile.mkdtemp(prefix=f"tsf-fuzz-{arguments.target}-"))
(corpus := folder / "corpus").mkdir()
for number, seed in enumerate(seeds):
    (corpus / str(number)).write_bytes(seed)
faults = set()


def check(data):
    try:
        target.check(data)
    except Exception as error:  # noqa: BLE001 - any other outcome is a fault
        frames = traceback.extract_tb(error.__traceback__)
        last = ([f for f in frames if f"{os.sep}tsf{os.sep}" in f.filename] or frames)[-1]
        if (fault := (type(error), last.filename, last.lineno)) not in faults:
            faults.add(fault)
            (path := folder / f"fault-{len(faults)}").write_bytes(data)
            print(f"FAULT {path}", traceback.format_exc(), sep="\n", file=sys.stderr, flush=True)


limits = [f"-max_total_time={arguments.seconds}", "-timeout=30", "-rss_limit_mb=3000"]
atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", *limits], check)
atheris.Fuzz()
