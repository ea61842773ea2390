"""The pages of trees and of indexes, and schemas."""

from tests.fuzz._stored import check_record, records_with, seeds

__all__ = ["check", "seeds"]


def check(data):
    kinds = [("gaps",), ("gaps",), ("children", "segments"), (None,)]
    check_record(records_with(*kinds[data[0] % 4 if data else 0]), data)
