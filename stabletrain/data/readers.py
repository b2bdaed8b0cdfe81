"""Registering a data format, and finding the one that recognises a path."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from stabletrain.config.data import DataSettings
from stabletrain.config.extending import add_section
from stabletrain.config.fields import Section
from stabletrain.data.formats import csgo_hdf5, diamond_episodes, lerobot, minari, mind, nwm, spawn, teco, worldmem
from stabletrain.data.formats.loopnav import clips
from stabletrain.data.store import Source
from stabletrain.utils.errors import UserError
from stabletrain.utils.plugins import claim

Find = TypeVar("Find", bound=Callable[..., Source | None])
READERS: list[Callable[..., Source | None]] = []
"""They are tried in this order: the one registered last comes first."""
_names: list[str] = []
_sections: dict[Callable[..., Source | None], str] = {}
_WITH_CAMERAS = (lerobot.find, minari.find)
_GIVEN_SETTINGS = (*_WITH_CAMERAS, worldmem.find)


def register_reader(name: str, settings: type[Section] | None = None) -> Callable[[Find], Find]:
    """A decorator for `find(path, frame_size)`, which gives a `Source`, or None if the path is not in its format.

    `frame_size` is the model's, for a reader that shrinks frames. `settings` become `data.NAME.*`, and are then a
    third argument.
    """

    def register(find: Find) -> Find:
        claim(_names, name, "reader")
        if settings:
            add_section(DataSettings, name, settings)
            _sections[find] = name
        _names.append(name)
        READERS.insert(0, find)
        return find

    return register


def find_source(path: Path, frame_size: Sequence[int], settings: DataSettings) -> Source | None:
    for find in READERS:
        own = [getattr(settings, _sections[find])] if find in _sections else []
        if source := find(path, frame_size, *own, *[settings] * (find in _GIVEN_SETTINGS)):
            if settings.camera and find not in _WITH_CAMERAS:
                raise UserError("data.camera is for LeRobot's and Minari's data sets. Leave it out.")
            # Episodes that were converted under other settings must not be taken for these.
            return replace(source, identity=[source.identity, own[0].model_dump()]) if own else source
    return None


register_reader("nwm")(nwm.find)
register_reader("teco")(teco.find)
register_reader("worldmem")(worldmem.find)
register_reader("mind")(mind.find)
register_reader("spawn")(spawn.find)
register_reader("csgo")(csgo_hdf5.find)
register_reader("minari")(minari.find)
register_reader("lerobot")(lerobot.find)
register_reader("diamond")(diamond_episodes.find)
register_reader("loopnav")(clips.find)
