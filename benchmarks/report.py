"""Results as Markdown."""

import platform
from importlib.metadata import version

import psutil

from benchmarks.runner import Result
from benchmarks.workloads import Figure, Target

# Each metric's heading and number format. A table shows those that its workload records.
COLUMNS = {
    "rate": ("Samples/s", ",.0f"),
    "started_rate": ("Once started", ",.0f"),
    "second_rate": ("Second epoch", ",.0f"),
    "first_batch_ms": ("First batch, ms", ",.0f"),
    "cpu_per_1000": ("CPU s per 1,000", ".3g"),
    "classes": ("Classes a batch (uniform: 47.4)", ".1f"),
    "requests": ("Requests", ",.0f"),
    "fetched_mb": ("MB fetched", ",.1f"),
    "stored_mb": ("MB stored", ",.1f"),
    "row_us": ("µs a row", ",.1f"),
    "slowdown": ("Time of last / first 100,000", ".2f"),
}


def heading(repeats: int) -> str:
    packages = ("tensor-storage-format", "torch", "simplejpeg", "pillow")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return (
        f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, "
        f"Python {platform.python_version()}, {versions}.\n"
        f"Figures are medians of {repeats}; the range is that of samples a second.\n"
    )


def workload_table(name: str, results: dict[str, Result]) -> str:
    if not results:
        return f"### {name}\n\nNone of the chosen contenders takes part.\n"
    recorded = next(iter(results.values())).trials[0]
    metrics = [metric for metric in COLUMNS if metric in recorded]
    headings = [COLUMNS[metric][0] for metric in metrics]
    rows = [["Contender", headings[0], "Range", *headings[1:]]]
    for contender, result in results.items():
        if "workers" in result.setting:
            contender += f", {result.setting['workers']} workers"
        rates = result.values("rate")
        cells = [format(result.median(metric), COLUMNS[metric][1]) for metric in metrics]
        rows.append([contender, cells[0], f"{min(rates):,.0f} to {max(rates):,.0f}", *cells[1:]])
    return f"### {name}\n\n{table(rows)}"


def target_table(targets: list[Target], results: dict[str, dict[str, Result]]) -> str:
    def look_up(figure: Figure) -> float | None:
        result = results.get(figure.workload, {}).get(figure.contender)
        return result.median(figure.metric) if result else None

    rows = [["Ratio", "Measured", "At least", "Met"]]
    for target in targets:
        numerator, denominator = look_up(target.numerator), look_up(target.denominator)
        measured, met = "not run", ""
        if numerator and denominator:
            ratio = numerator / denominator
            measured, met = f"{ratio:.2f}", "yes" if ratio >= target.at_least else "NO"
        rows.append([target.description, measured, str(target.at_least), met])
    return f"### Targets\n\n{table(rows)}"


def table(rows: list[list[str]]) -> str:
    """A Markdown table, padded to read well in a terminal. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body = (map(str.ljust, row, widths) for row in rows)
    rule = ("-" * width for width in widths)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *body))
