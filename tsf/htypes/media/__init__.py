"""Audio and video."""

from tsf.htypes.file import File
from tsf.htypes.htype import Htype

HTYPES: tuple[type[Htype], ...] = ()


def htype_for(file: File) -> type[Htype] | None:
    return None
