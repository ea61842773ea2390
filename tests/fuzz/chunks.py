"""The indexes of chunks, and their blocks."""

from tests.fuzz._stored import check_blocks, check_record, records_with, seeds

__all__ = ["check", "seeds"]


def check(data):
    if len(data) > 6 and data[6] >= 192:
        check_blocks(data)
    else:
        check_record(records_with("block_sizes", "links"), data)
