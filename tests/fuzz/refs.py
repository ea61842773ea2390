"""The entries of the ref log, their tables, and commits."""

from tests.fuzz._stored import check_record, records_with, seeds

__all__ = ["check", "seeds"]


def check(data):
    kinds = [("branches",), ("parents",), ("parents",), ("rows",)]
    check_record(records_with(*kinds[data[0] % 4 if data else 0]), data)
