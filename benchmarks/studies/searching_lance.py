"""Lance's side of the study of search. It runs as a script, in Lance's own environment."""

import json
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import lance
import numpy as np
import pyarrow as pa

K = 10
PROBES = (8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 512)


def measured(ds, given, **options):
    """Recall, and the median time in milliseconds."""
    hits, times = 0, []
    for query, truth in zip(given["queries"], given["truth"], strict=True):
        nearest = {"column": "emb", "q": query, "k": K, "metric": "cosine", **options}
        start = perf_counter()
        found = ds.to_table(columns=["_distance"], with_row_id=True, nearest=nearest)["_rowid"]
        times.append(perf_counter() - start)
        hits += len(set(found.to_pylist()) & set(truth.tolist()))
    return hits / given["truth"].size, 1000 * median(times)


def quickest(ds, given, recall, settings):
    """The options, recall and time of the quickest that has the recall, or else of the best."""
    tried = []
    for ladder in settings:
        for options in ladder:
            if measured(ds, given, **options)[0] >= recall:
                break
        tried.append((options, *measured(ds, given, **options)))
    return min(tried, key=lambda line: (-min(line[1], recall), line[2]))


def main(folder, recall):
    given = dict(np.load(folder / "given.npz"))
    vectors = given.pop("vectors")
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    # In one fragment, a row's id is its position.
    ds = lance.write_dataset(pa.table({"emb": column}), folder / "lance", max_rows_per_file=1 << 30)
    first_few = {name: values[:5] for name, values in given.items()}
    lines = [["Lance, scan", "", *measured(ds, first_few)]]
    start = perf_counter()
    ds.create_index("emb", "IVF_SQ", metric="cosine", num_partitions=round(len(vectors) ** 0.5))
    build = f"{perf_counter() - start:.1f}"
    ladders = [[{"nprobes": n, **more} for n in PROBES] for more in ({}, {"refine_factor": 2})]
    options, *figures = quickest(ds, given, recall, ladders)
    setting = ", ".join(f"`{name}={value}`" for name, value in options.items())
    print(json.dumps([*lines, [f"Lance, IVF_SQ, {setting}", build, *figures]]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
