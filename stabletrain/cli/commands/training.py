"""The commands that take a recipe."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stabletrain.cli.arguments import DryRun, Plan, Recipe, Settings
from stabletrain.utils.errors import UserError


def train(recipe: Recipe, settings: Settings = None, dry_run: DryRun = False, plan: Plan = False) -> None:
    """Run a recipe. Repeat the command to resume it."""
    from stabletrain.config.resolve import resolve_recipe
    from stabletrain.config.sweep import is_sweep
    from stabletrain.config.yaml_files import dump_yaml

    if is_sweep(recipe):
        return sweep(recipe, settings, dry_run, plan)
    config = resolve_recipe(recipe, settings or [])
    if dry_run:
        print(dump_yaml(config.model_dump()), end="")
        return
    from stabletrain.cli.checks import check_run
    from stabletrain.storage.run_folders import output_folder

    check_run(config, output_folder(config.out or "", "train"))
    if plan:
        from stabletrain.cli.planning import plan_run

        return plan_run(config)
    from stabletrain.training import run

    run.train(config)


def sweep(recipe: Recipe, settings: Settings = None, dry_run: DryRun = False, plan: Plan = False) -> None:
    """Run a recipe for each value in KEY=A,B,C, then compare the runs.

    Several such keys make a grid. Repeat the command to go on after an interruption.
    """
    from stabletrain.config.sweep import PRETRAINED, plan_sweep

    grid = plan_sweep(recipe, settings or [])
    if dry_run:
        if grid.pretraining:
            print(f"{grid.out}/{PRETRAINED}: trained from random weights")
        for point in grid.points:
            print(f"{grid.out}/{point.name}: {f'trained in {point.trained_in}' if point.trained_in else 'untrained'}")
        return
    from stabletrain.cli.checks import check_paths
    from stabletrain.storage.run_folders import output_folder

    output_folder(grid.out, "sweep")
    check_paths(grid.points[0].training)  # a wrong checkpoint fails only its own points
    if grid.minutes:
        if plan:
            raise UserError("--plan: this recipe is sized to the time that minutes gives. Leave it out.")
        if not grid.points[0].training.data.path:
            raise UserError("data.path is not set. Add data.path=FOLDER, such as what `stabletrain record` wrote.")
        from stabletrain.sweep.sizing import sized_sweep

        grid = sized_sweep(lambda sizes: plan_sweep(recipe, settings or [], sizes))
    if plan:
        from stabletrain.cli.planning import plan_points

        return plan_points(grid)
    from stabletrain.sweep.run import run_sweep

    run_sweep(grid)


def autoencoder(recipe: Recipe, settings: Settings = None) -> None:
    """Train the autoencoder of the latent model that a recipe's model.new describes. Repeat the command to resume it.

    Then give its out as model.autoencoder.
    """
    from stabletrain.cli.checks import check_paths
    from stabletrain.config.resolve import resolve_recipe

    check_paths(config := resolve_recipe(recipe, settings or []))
    from stabletrain.training.autoencoder import train_autoencoder

    train_autoencoder(config)


def recipes(
    name: Annotated[str | None, Argument(help="The recipe to print or copy.")] = None,
    to: Annotated[Path | None, Option(help="Copy it to this new file.")] = None,
) -> None:
    """List the shipped recipes, print one, or copy one to edit."""
    from stabletrain.config.resolve import find_recipe
    from stabletrain.storage.outputs import writable
    from stabletrain.utils.files import write_text
    from stabletrain.utils.resources import bundled, yaml_names

    shelf = bundled("recipes")
    if name is None:
        if to:
            raise UserError("Name the recipe to copy, as in: stabletrain recipes doom/irp --to mine.yaml")
        for shipped in yaml_names(shelf):
            purpose = (shelf / f"{shipped}.yaml").read_text(encoding="utf-8").splitlines()[0]
            print(f"{shipped:23}{purpose.removeprefix('# ')}")
        return
    path = find_recipe(name)
    if to is None:
        print(path.read_text(encoding="utf-8"), end="")
        return
    to = writable(to / path.name if to.expanduser().is_dir() else to, "--to")
    write_text(to, path.read_text(encoding="utf-8"))
    print(f"Wrote {to}. Run it with: stabletrain train {to}")
