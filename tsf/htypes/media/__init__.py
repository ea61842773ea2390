"""Audio, video and medical volumes: files that other libraries decode."""

from contextlib import suppress

from tsf.errors import DecodeError
from tsf.htypes.file import File
from tsf.htypes.htype import Htype
from tsf.htypes.media import ffmpeg
from tsf.htypes.media.audio import Audio
from tsf.htypes.media.ranged_file import RangedFile
from tsf.htypes.media.video import Video
from tsf.htypes.media.volume import Volume

HTYPES: tuple[type[Htype], ...] = (Audio, Video, Volume)


def htype_for(file: File) -> type[Htype] | None:
    """The htype among these that the file belongs in, if any."""
    kind = file.format
    if kind in Volume.formats:
        return Volume
    if kind in ffmpeg.SOUND_FORMATS:
        return Audio
    if kind not in ffmpeg.MOVIE_FORMATS:
        return None
    # It is for `Video.encode` to say what is wrong with a file that does not open.
    with suppress(DecodeError), ffmpeg.opened(RangedFile.of(file.data)) as container:
        if container.streams.audio and not ffmpeg.moving_pictures(container):
            return Audio
    return Video
