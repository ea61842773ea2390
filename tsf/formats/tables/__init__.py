"""Formats whose rows have named columns."""
