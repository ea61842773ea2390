"""Formats that are folders of pictures or other media, with their classes or objects."""
