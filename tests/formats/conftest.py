import itertools
import os

import pytest

import tsf

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")


@pytest.fixture
def imported(memory_url):
    """`tsf.import_from`, into a fresh place each time."""
    numbers = itertools.count()
    return lambda source, *format, **options: tsf.import_from(
        source, f"{memory_url}/{next(numbers)}", *format, **options
    )
