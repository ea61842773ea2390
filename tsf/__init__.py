"""Tensor storage format."""
