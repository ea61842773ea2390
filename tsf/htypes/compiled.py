"""The kernel that is compiled from `kernel/`, or None where it was not built or is turned off."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

kernel: Any = None
if os.environ.get("TSF_NO_KERNEL", "0") == "0":
    with suppress(ImportError):
        kernel = import_module("tsf.htypes._kernel")
