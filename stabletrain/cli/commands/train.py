"""`stabletrain train`."""

from stabletrain.cli.arguments import DryRun, Recipe, Settings
from stabletrain.cli.commands.sweep import Plan, sweep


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
    from stabletrain.cli.paths import check_run
    from stabletrain.storage.run_folders import output_folder

    check_run(config, output_folder(config.out or "", "train"))
    if plan:
        from stabletrain.cli.planning import plan_run

        return plan_run(config)
    from stabletrain.training import run

    run.train(config)
