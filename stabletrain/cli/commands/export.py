"""`stabletrain export`."""

from typing import Annotated

from typer import Option

from stabletrain.cli.arguments import Model, Settings


def export(
    model: Model,
    to: Annotated[
        str, Option(help="A new folder for diffusers; a new file, such as agent.pt, for upstream; or hf://owner/repo.")
    ],
    settings: Settings = None,
    format: Annotated[str, Option(help="diffusers, or the backbone's own, such as diamond.")] = "diffusers",
    public: Annotated[bool, Option("--public", help="Let everyone see an upload. Otherwise it is private.")] = False,
    licence: Annotated[str | None, Option("--licence", "--license", help="For the model card, such as mit.")] = None,
    base: Annotated[str | None, Option(help="Where the base of a partly trained model lies now.")] = None,
) -> None:
    """Write a model and its card, for diffusers or for its backbone's own code, or upload them to the Hub.

    It takes the model.* settings that say what a checkpoint is, such as model.autoencoder and model.heads.
    """
    from stabletrain.config.resolve import parse_overrides
    from stabletrain.utils.errors import UserError

    overrides = parse_overrides(settings or [])
    if not isinstance(own := overrides.pop("model", {}), dict) or overrides:
        raise UserError(f"{min(overrides, default='model')}: `export` takes only the model.* settings. Leave it out.")
    from stabletrain.cli.paths import check_paths

    check_paths(models=[model])
    from stabletrain.export import run

    run.export(model, format, to, public, licence, own.pop("base", base), **own)
