"""`stabletrain autoencoder`."""

from stabletrain.cli.arguments import Recipe, Settings


def autoencoder(recipe: Recipe, settings: Settings = None) -> None:
    """Train the autoencoder of the latent model that a recipe's model.new describes. Repeat the command to resume it.

    Then give its out as model.autoencoder.
    """
    from stabletrain.config.resolve import resolve_recipe

    config = resolve_recipe(recipe, settings or [])
    from stabletrain.cli.paths import check_paths

    check_paths(config)
    from stabletrain.training.autoencoder import train_autoencoder

    train_autoencoder(config)
