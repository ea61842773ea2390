"""Every key name of a dataset. Names are random, so nothing that a user typed enters a key."""

import os
import re

MARKER = "tsf.json"
CHUNKS = "chunks/"
PAGES = "pages/"
COMMITS = "commits/"
REFS = "refs/"

_LAST_SEQUENCE = 10**12 - 1
_NAME = "[0-9a-f]{32}"
_OBJECT = re.compile(rf"({CHUNKS}|{PAGES}|{COMMITS}){_NAME}|{REFS}{_NAME}/\d{{9}}/\d{{3}}")


def is_object(key: str) -> bool:
    """Whether this is a key that tsf makes, other than the marker's."""
    return _OBJECT.fullmatch(key) is not None


def random_name() -> bytes:
    return os.urandom(16)


def chunk(name: bytes) -> str:
    return CHUNKS + name.hex()


def pack(name: bytes) -> str:
    return PAGES + name.hex()


def commit(commit_id: str) -> str:
    return COMMITS + commit_id


def ref_log(dataset_id: str) -> str:
    return f"{REFS}{dataset_id}/"


def ref_entry(dataset_id: str, sequence: int) -> str:
    """Counts down, so the newest entry lists first; a folder holds 1,000, so that is quick."""
    digits = f"{_LAST_SEQUENCE - sequence:012d}"
    return f"{ref_log(dataset_id)}{digits[:9]}/{digits[9:]}"


def ref_sequence(key: str) -> int | None:
    """The inverse of `ref_entry`, or None for a key that is no entry."""
    digits = "".join(key.split("/")[-2:])
    return _LAST_SEQUENCE - int(digits) if len(digits) == 12 and digits.isdecimal() else None
