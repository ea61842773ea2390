"""Commits, the names that point to them, what is done between versions, and their upkeep."""
