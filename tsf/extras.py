"""Imports a library that an extra brings, or says how to install it."""

from importlib import import_module
from typing import Any

from tsf.errors import UnsupportedError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        command = f"pip install 'tensor-storage-format[{extra}]'"
        raise UnsupportedError(f"This needs {module}, which is missing: {command}") from error
