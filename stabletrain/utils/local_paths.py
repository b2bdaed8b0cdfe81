"""Keeping the folders of the user's machine out of what is shared. Of a path, only the last name is shown."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, TypeVar

Value = TypeVar("Value")
_BEGINNING = re.compile(r"""(?<![^\s"'`“‘(\[=,])(?:~\w*|(?:\.\./)*\.\.)?/(?=[^\s/])""")
_FOLDERS = re.compile(r"(?:[^\s/]*/)+(?=[^\s/])")


def _text(text: str) -> str:
    """A path begins with `/`, `~` or `..`. Names may have spaces, so the folders that exist say where it ends."""
    if not (found := _BEGINNING.search(text)):
        return text
    before, rest = text[: found.start()], text[found.start() :]
    ends = (slash.end() for slash in re.finditer(r"/(?=[^\s/])", rest))
    rest = rest[max((end for end in ends if os.path.isdir(os.path.expanduser(rest[:end]))), default=0) :]  # noqa: PTH111, PTH112
    return before + _text(rest[folders.end() if (folders := _FOLDERS.match(rest)) else 0 :])


def without_folders(value: Value) -> Value:
    """A text, or a copy of nested dicts and lists, in which every path has lost its folders."""
    own: Any = value
    if isinstance(value, dict):
        own = {key: without_folders(inner) for key, inner in value.items()}
    elif isinstance(value, list):
        own = [without_folders(inner) for inner in value]
    elif isinstance(value, str) and "/" in value:
        own = _text(value)
    return own


def short_names(paths: Sequence[str]) -> list[str]:
    """The last name of each path, with only as many of their folders as it takes to tell them apart."""
    parts = [[part for part in PurePath(path).parts if part != "/"] for path in paths]

    def shortest(own: list[str]) -> str:
        tails = (own[-count:] for count in range(1, len(own)))
        unlike = (tail for tail in tails if all(other == own or other[-len(tail) :] != tail for other in parts))
        return "/".join(next(unlike, own))

    return [shortest(own) for own in parts]
