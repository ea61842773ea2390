"""Reads and writes the rows of one snapshot."""
