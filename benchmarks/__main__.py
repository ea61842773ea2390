"""Run the benchmarks, and print a Markdown report. Progress goes to stderr."""

import argparse
from importlib import import_module

from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.sources import BENCH_DIR
from benchmarks.workloads import TARGETS, WORKLOADS

STUDIES = ["waiting", "memory", "shuffle"]  # modules of benchmarks.studies
NAMES = [*WORKLOADS, *STUDIES]
CONTENDERS = sorted({c.name for workload in WORKLOADS.values() for c in workload.contenders})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"Data is kept in {BENCH_DIR}; set TSF_BENCH_DIR to keep it elsewhere.",
    )
    parser.add_argument("workloads", nargs="*", default=NAMES, help=f"default: {' '.join(NAMES)}")
    parser.add_argument(
        "--contenders",
        type=lambda names: names.split(","),
        default=CONTENDERS,
        help=f"default: {','.join(CONTENDERS)}",
    )
    parser.add_argument("--repeats", type=int, default=3, help="trials of each (default: 3)")
    args = parser.parse_args()

    for chosen, known in (args.workloads, NAMES), (args.contenders, CONTENDERS):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    runner = Runner(args.contenders, args.repeats)
    print(report.heading(args.repeats), flush=True)
    results = {}
    for name in args.workloads:
        if name in STUDIES:
            print(f"### {name}\n\n{import_module(f'benchmarks.studies.{name}').run()}", flush=True)
            continue
        results[name] = runner.run(WORKLOADS[name])
        print(report.workload_table(name, results[name]), flush=True)
    print(report.target_table(TARGETS, results))


if __name__ == "__main__":
    main()
