"""Look through a dataset in the browser."""

import argparse
import json
import webbrowser
from contextlib import suppress

from tsf.cli.target import add_url, open_dataset
from tsf.viewer.viewer import QUERY_MEMORY, QUERY_SECONDS, USUAL_PORT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser)
    add = parser.add_argument
    add("--port", type=int, metavar="N", help=f"default {USUAL_PORT} if it is free, else any")
    add("--no-browser", action="store_true", help="only print the address")
    add(
        "--query-seconds",
        type=float,
        default=QUERY_SECONDS,
        metavar="N",
        help=f"stop a query that takes longer; default {QUERY_SECONDS}",
    )
    add(
        "--query-memory",
        default=QUERY_MEMORY,
        metavar="SIZE",
        help=f"stop a query that takes more; default {QUERY_MEMORY}",
    )


def run(arguments: argparse.Namespace) -> None:
    viewer = open_dataset(arguments).visualize(
        port=arguments.port,
        browser=False,
        query_seconds=arguments.query_seconds,
        query_memory=arguments.query_memory,
    )
    with viewer, suppress(KeyboardInterrupt):
        print(json.dumps({"url": viewer.url}) if arguments.json else viewer.url, flush=True)
        if not arguments.no_browser:
            webbrowser.open(viewer.url)
        viewer.wait()
