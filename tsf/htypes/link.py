"""Samples that stay where they are."""


def link(url: str) -> object:
    raise NotImplementedError
