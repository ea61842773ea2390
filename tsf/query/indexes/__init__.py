"""Vector, text and key indexes."""
