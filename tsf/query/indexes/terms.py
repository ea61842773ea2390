"""Cuts text into terms. Stored indexes depend on it, so it must never change."""

import re
import unicodedata
from functools import cache
from itertools import chain

_ASCII_WORD = re.compile("[a-z0-9]+")

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: spaces do not show where their words end.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
_SCRIPT_RUN = re.compile(f"([{_UNSPACED}]+)|([^{_UNSPACED}]+)")
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def terms_of(text: str) -> list[str]:
    """Runs of letters, digits and their marks, in one case and one normal form.

    In a script without spaces, each character and each pair of neighbours is a term.
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = _VARIATION_SELECTOR.sub("", text)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    terms = []
    for word in _word().findall(folded):
        for unspaced, spaced in _SCRIPT_RUN.findall(word):
            terms += [spaced] if spaced else [*unspaced, *map(str.__add__, unspaced, unspaced[1:])]
    return terms


@cache
def _word() -> re.Pattern[str]:
    """To `re`, the vowel signs of Hindi and the like are no part of a word."""
    characters = map(chr, chain(range(0x300, 0x3100), range(0xA000, 0x1F000)))
    marks = "".join(c for c in characters if unicodedata.category(c).startswith("M"))
    return re.compile(rf"[^\W_]+(?:[{marks}]+[^\W_]*)*")
