"""The licence that a model's weights are under, which its fine-tunes and exports inherit."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from stabletrain.config.yaml_files import parse_yaml
from stabletrain.models.base import WorldModel
from stabletrain.utils.errors import UserError

CARD = "README.md"
LICENCE = "_licence"  # its key in a model's config
BUNDLED = "mit"
NAME = re.compile(r"[A-Za-z0-9][\w.+-]*", re.ASCII)
# Those that let a derived work be offered under other terms.
_PERMISSIVE = re.compile(r"mit|apache-2\.0|bsd.*|isc|zlib|unlicense|wtfpl|cc0-1\.0|cc-by-[\d.]+")


def card_beside(checkpoint: Path) -> Path:
    """Where the card of a single file goes."""
    return checkpoint.parent / f"{checkpoint.stem}.md"


def card_header(card: Path) -> dict[str, Any]:
    """The YAML with which a model card begins. Any other file has none."""
    if card.is_file() and (header := re.match(r"---\n(.*?\n)---\n", card.read_text("utf-8", "replace"), re.S)):
        with suppress(UserError):
            return values if isinstance(values := parse_yaml(header[1], str(card)), dict) else {}
    return {}


def licence_of(model: WorldModel) -> str | None:
    """A backbone whose released weights bind all that is made from them has a `licence` of its own."""
    return model.config.get("licence") or model.config.get(LICENCE)


def binds(licence: str | None) -> bool:
    return bool(licence and not _PERMISSIVE.fullmatch(licence))


def inherit_licence(model: WorldModel, cards: Iterable[Path]) -> None:
    """Record the one in the first of `cards` that has a header, unless the model is already bound by another."""
    stated = next(filter(None, map(card_header, cards)), {}).get("license")
    for name in (str(name).lower() for name in (stated if isinstance(stated, list) else [stated]) if name):
        if NAME.fullmatch(name) and name != "unknown" and not binds(licence_of(model)):
            model.register_to_config(**{LICENCE: name})
