"""`stabletrain export`: a model and its card, in diffusers' format or in its backbone's own, here or on the Hub."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stabletrain.config.methods import MethodSettings
from stabletrain.export.model_card import card_text, gather_facts
from stabletrain.export.upload import Destination
from stabletrain.loading import load, model_config, save_model
from stabletrain.methods import attached, set_methods
from stabletrain.models.base import WorldModel
from stabletrain.models.capabilities import UpstreamFiles, provides, require
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.kept import beside_file, has_local_autoencoder, keep_autoencoder
from stabletrain.models.licences import CARD, LICENCE, NAME, binds, card_beside, licence_of
from stabletrain.storage.outputs import writable
from stabletrain.utils.errors import UserError, suggest
from stabletrain.utils.files import write_text
from stabletrain.utils.hub import SCHEME
from stabletrain.utils.terminal import say

DIFFUSERS = "diffusers"
UPLOADED_CHECKPOINT = "model.ckpt"  # the file's name in a repository, unless the backbone has an `upstream_file`


def _local_destination(to: str, format: str, public: bool) -> Path:
    path = writable(Path(to).expanduser(), "--to")
    if path == Path.cwd():
        raise UserError("--to: name a new file or folder, not the working folder.")
    if public:
        raise UserError(f"--public is for an upload. Leave it out, or give --to {SCHEME}owner/repo.")
    if format != DIFFUSERS:
        if card_beside(path) == path:
            raise UserError(f"--to: {path} is where the model card goes. Name a file such as agent.pt.")
        writable(card_beside(path), "--to")
    return path


def _local_paths(value: Any, key: str = "") -> Iterator[str]:
    """The keys of a model's config that hold a path, as a plug-in's settings may."""
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _local_paths(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, str) and (re.match(r"(~|\.\.?)?/\w", value) or ("/" in value and os.path.lexists(value))):
        yield key


def _take_autoencoder_along(model: LatentModel) -> None:
    """The export gets a copy of a local one, and names one on the Hub in a way that every machine understands."""
    codec = model.codec
    if has_local_autoencoder(model):
        codec.open()  # what is written is the network that is open
        codec.reference, codec.kept = None, codec.kept or Path(str(codec.reference))
    elif codec.reference:
        codec.reference = SCHEME + codec.reference.removeprefix(SCHEME)
    model.codec = codec


def _licence(model: WorldModel, given: str | None) -> tuple[str | None, list[str]]:
    """That of the export, and what its card must say of its base's."""
    inherited = licence_of(model)
    if not given or not inherited or given == inherited:
        return given or inherited, []
    if binds(inherited):
        raise UserError(
            f"--licence: these weights derive from a model under {inherited}, so they cannot be offered under {given}. "
            f"Leave --licence out, and the export is under {inherited}."
        )
    return given, [f"These weights derive from a model under {inherited}."]


def _write(model: WorldModel, format: str, to: Path, card: str, card_file: Path) -> list[Path]:
    """A diffusers folder holds its card. For another format it goes to `card_file`."""
    if format == DIFFUSERS:
        save_model(model, to, {CARD: card})
        return [to]
    beside = [writable(beside_file(to), "--to")] if has_local_autoencoder(model) else []
    written = require(model, UpstreamFiles, "--format").export_upstream(to)
    for folder in beside:
        keep_autoencoder(model, folder)
    write_text(card_file, card)
    return [*written, *beside, card_file]


def _upload(model: WorldModel, format: str, to: Destination, card: str) -> None:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary, "export")
        file = folder / getattr(model, "upstream_file", UPLOADED_CHECKPOINT)
        _write(model, format, folder if format == DIFFUSERS else file, card, folder / CARD)
        say(f"Uploaded to {to.upload(folder)}, which is {'public' if to.public else 'private'}.")


def export(
    reference: str,
    format: str,
    to: str | Path,
    public: bool = False,
    licence: str | None = None,
    base: str | None = None,
    **settings: Any,
) -> None:
    """`to` is a new path, or `hf://owner/repo`. `licence` is the Hub's name for one, such as `mit`.

    `base` and `settings` are as in `load`.
    """
    format, address = format.lower(), os.fspath(to)
    if licence is not None and not NAME.fullmatch(licence):
        raise UserError(f"--licence: {licence!r} is no licence's name. Give one such as mit, cc-by-nc-4.0 or other.")
    place = Destination(address, public) if address.startswith(SCHEME) else _local_destination(address, format, public)
    model = load(reference, base=base, verbose=True, **settings)
    formats = [DIFFUSERS, *([model.upstream_format] if provides(model, UpstreamFiles) else [])]
    if format not in formats:
        raise UserError(f"--format: this model cannot be exported as {format}. {suggest(format, formats)}")
    facts = gather_facts(reference, model)
    kept = {name: method for name, method in attached(model).items() if method.used_at_inference}
    set_methods(model, MethodSettings(**{name: method.settings for name, method in kept.items()}))
    facts.licence, caveats = _licence(model, licence and licence.lower())
    if facts.licence:
        model.register_to_config(**{LICENCE: facts.licence})
    if isinstance(model, LatentModel):
        _take_autoencoder_along(model)
    if keys := list(_local_paths(model_config(model) | {"prompt_text": None})):
        raise UserError(
            f"The model's config has a local path in {', '.join(keys)}, which no other machine has, so nothing was "
            "exported. Copy the folder with its config.json, change that value there, and export the copy."
        )
    if format != DIFFUSERS and (lost := [name for name, method in kept.items() if not method.in_weights]):
        caveats.append(f"Upstream's sampler has no {' or '.join(lost)}: it will sample these weights without.")
        if facts.scores:  # they were measured with those methods, which this file does not keep
            caveats.append("The scores were measured with that, so they do not hold for upstream's sampler.")
    card = card_text(facts, model, format, caveats)
    if isinstance(place, Destination):
        _upload(model, format, place, card)
    else:
        say(f"Wrote {' and '.join(map(str, _write(model, format, place, card, card_beside(place))))}")
    for line in caveats:
        say(line)
    if not facts.licence:
        say("The model card gives its licence as unknown. --licence names one.")
