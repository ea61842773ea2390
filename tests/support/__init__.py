"""Servers and probes for tests. `tests/conftest.py` offers them as fixtures."""
