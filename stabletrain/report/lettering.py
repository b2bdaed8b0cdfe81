"""Users' names in pictures. A page's browser has a font for any script, and a PDF or a PNG has only DejaVu Sans."""

from functools import cache
from textwrap import fill
from unicodedata import east_asian_width

from matplotlib import font_manager
from PIL import ImageFont

_FONT = "DejaVu Sans"  # it comes with matplotlib


def literal(text: object) -> str:
    """Matplotlib reads $…$ as mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(text: object, width: int) -> str:
    """`literal`, in lines of about so many Latin letters."""
    is_wide = any(east_asian_width(char) == "W" for char in str(text))
    return literal(fill(str(text), width // 2 if is_wide else width))


@cache
def _drawable() -> set[int]:
    return {ord("\n"), *font_manager.get_font(font_manager.findfont(_FONT)).get_charmap()}


def spelt(text: str) -> str:
    """With its number for each letter that the font lacks, so that two names never become the same row of boxes."""
    return "".join(char if ord(char) in _drawable() else f"U+{ord(char):04X}" for char in text)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont(_FONT), size)
