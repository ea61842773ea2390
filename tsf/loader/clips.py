"""Decode ops for audio and video."""

from tsf.loader.decoders import EachSample, OwnDecoder
from tsf.loader.feed import Feed


class RandomClip(OwnDecoder):
    def decoder(self, feed: Feed, name: str) -> EachSample:
        raise NotImplementedError
