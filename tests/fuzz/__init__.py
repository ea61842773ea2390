"""Targets for a fuzzer. Each module has `seeds()`, and `check(data)`, which raises on a fault."""

from pathlib import Path

TARGETS = sorted(
    path.stem for path in Path(__file__).parent.glob("[!_]*.py") if "test_" not in path.stem
)
