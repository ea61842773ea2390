"""`tsf.import_from`."""


def import_from(source: object, url: str) -> object:
    raise NotImplementedError
