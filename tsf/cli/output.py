"""JSON that every parser takes."""

import json


def print_json(data: object) -> None:
    """NaN and infinities, which JSON lacks, become null."""
    print(json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None), indent=2))
