"""Folders of pictures, whose names say when each was taken, and animations, whose frames say how long they last."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from stabletrain.data.formats.file_lists import natural
from stabletrain.utils.errors import UserError

PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
ANIMATIONS = {".gif", ".apng", ".png", ".webp"}
TICK = 10  # milliseconds, in which a GIF counts
_CUT_TO_TICKS = (33, 1000 / 30, 1000 / 24, 1000 / 15, 1000 / 12)  # usual frame times that a GIF cannot hold
_TIME_OF_DAY = re.compile(r"(?<![\d.])([01]\d|2[0-3])([-_:.]?)([0-5]\d)\2([0-5]\d)[-_.,](\d{3}|\d{6})$")


def _in_seconds(found: re.Match[str]) -> str:
    return f"{int(found[1]) * 3600 + int(found[3]) * 60 + int(found[4])}.{found[5]}"


def _number(text: str) -> float:
    return int(text) if text.isdecimal() and len(text) < 20 else float(text.replace(",", "."))


def pictures_in(folder: Path) -> tuple[list[Path], np.ndarray | None]:
    """In order, with the number in each one's name, if they are a series. Whole numbers have an integer type."""
    files = [path for path in folder.iterdir() if path.suffix.lower() in PICTURES and not path.name.startswith(".")]
    files.sort(key=natural)
    stems = [path.stem for path in files]
    if all(map(_TIME_OF_DAY.search, stems)) and not re.fullmatch(r"\D*00\d{4}\D\d+", stems[0]):  # not padded numbers
        stems = [_TIME_OF_DAY.sub(_in_seconds, stem) for stem in stems]
    if not any(re.search(r"\d", stem) for stem in stems) or len(files) < 2:
        return files, None
    for pattern in (r"\d+(?:[.,]\d+)?", r"\d+"):  # where 1.1 stands beside 1.10, the dot is no decimal one
        if len({re.split(pattern, stem)[0] for stem in stems}) > 1:
            continue
        columns = zip(*([_number(text) for text in re.findall(pattern, stem)] for stem in stems), strict=False)
        varying = [column for column in map(np.array, columns) if column.min() < column.max()]
        if len(set(zip(*varying, strict=True))) == len(files):
            order = np.lexsort(varying[::-1])
            numbers = varying[0][order]
            return [files[place] for place in order], numbers if (np.diff(numbers) > 0).all() else None
    forms = {re.sub(r"\d+", "0", path.name): path.name for path in reversed(files)}
    raise UserError(
        f"{folder} holds pictures that are not one numbered series, such as {' and '.join(list(forms.values())[:3])}. "
        "Move those away that are not its frames."
    )


def is_animation(path: Path) -> bool:
    if path.suffix.lower() in ANIMATIONS:
        with suppress(Exception), Image.open(path) as image:  # a damaged picture is named when it is read
            return getattr(image, "is_animated", False)
    return False


def animation_frames(path: Path) -> Iterator[tuple[float, Image.Image]]:
    """Each stored frame, after the milliseconds that it lasts. Players take 100 for none."""
    with Image.open(path) as image:
        for number, frame in enumerate(ImageSequence.Iterator(image)):
            frame.load()
            if number or not image.info.get("default_image"):  # an APNG's cover is no part of the animation
                yield frame.info.get("duration") or 100, frame


def repeats(lasting: np.ndarray) -> list[np.ndarray]:
    """How many equal frames each frame of an animation stands for, since writers merge those into a longer one.

    There are several answers where a GIF's coarse times fit several rates. The first takes the times as they are.
    """
    usual = lasting[lasting < 1.6 * lasting.min()].mean()
    periods = [usual, *(period for period in _CUT_TO_TICKS if 0 < period - usual < TICK and not usual % TICK)]
    counts = [np.maximum(1, np.round(lasting / period)).astype(int) for period in periods]
    exact = [n for n, period in zip(counts, periods, strict=True) if np.abs(lasting - n * period).max() < TICK]
    return list({n.tobytes(): n for n in exact or counts[:1]}.values())
