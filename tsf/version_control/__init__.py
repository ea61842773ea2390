"""Commits, the names that point to them, and a handle's place among them."""
