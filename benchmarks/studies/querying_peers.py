"""Runs in a peer's own environment, for `querying`: PEER FOLDER write, or PEER FOLDER CASE.

It prints the seconds of each run and the number of rows in the answer, as lines of JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

TRIALS = 3
FILTER = "score > 0.9921875 AND label < 500"  # Exact in float32, so that all engines agree.


def columns(folder: Path, names: list[str]) -> dict[str, np.ndarray]:
    return {name: np.load(folder / f"{name}.npy") for name in names}


def lance_cases(folder: Path, write: bool) -> dict:
    """It filters by itself, and leaves the rest to Arrow's engine."""
    import lance
    import pyarrow as pa

    if write:
        table = pa.table(columns(folder, ["id", "label", "score", "camera"]))
        lance.write_dataset(table, folder / "lance", mode="overwrite")
    ds, losses = lance.dataset(folder / "lance"), pa.table(columns(folder, ["row_key", "loss"]))

    def grouped(key: str) -> pa.Table:
        table = ds.to_table([key, "score"])
        return table.group_by(key).aggregate([([], "count_all"), ("score", "mean")])

    return {
        "filter": lambda: ds.to_table(["id"], filter=FILTER),
        "group by label": lambda: grouped("label"),
        "group by text": lambda: grouped("camera"),
        "join": lambda: (
            ds.to_table(["id", "label"])
            .join(losses, "id", "row_key", "inner")
            .group_by("label")
            .aggregate([("loss", "mean")])
        ),
    }


def deeplake4_cases(folder: Path, write: bool) -> dict:
    import deeplake
    from deeplake import types

    tables = {
        "deeplake4": {
            "id": types.Int64(),
            "label": types.Int64(),
            "score": types.Float32(),
            "camera": types.Text(),
        },
        "deeplake4-losses": {"row_key": types.Int64(), "loss": types.Float64()},
    }
    for name, schema in tables.items() if write else []:
        ds, values = deeplake.create(str(folder / name), schema=schema), columns(folder, [*schema])
        for start in range(0, len(values[next(iter(schema))]), step := 500_000):
            part = {column: array[start : start + step] for column, array in values.items()}
            ds.append({c: x.tolist() if x.dtype.kind == "U" else x for c, x in part.items()})
        ds.commit()
    ds, own, losses = (
        deeplake.open_read_only(str(folder / "deeplake4")),
        *map(folder.joinpath, tables),
    )
    join = (
        f'SELECT d.label, AVG(p.loss) AS m FROM "{own}" AS d JOIN "{losses}" AS p '
        "ON d.id = p.row_key GROUP BY d.label"
    )
    return {
        "filter": lambda: ds.query(f"SELECT id WHERE {FILTER}")["id"][:],
        "group by label": lambda: ds.query("SELECT label, AVG(score) AS m GROUP BY label")["m"][:],
        "group by text": lambda: ds.query("SELECT camera, AVG(score) AS m GROUP BY camera")["m"][:],
        "join": lambda: deeplake.query(join)["m"][:],
    }


def main(peer: str, folder: str, case: str) -> None:
    cases = {"lance": lance_cases, "deeplake4": deeplake4_cases}[peer](
        Path(folder), case == "write"
    )
    for _ in range(TRIALS if case in cases else 0):
        start = time.perf_counter()
        rows = len(cases[case]())
        print(json.dumps([time.perf_counter() - start, rows]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
