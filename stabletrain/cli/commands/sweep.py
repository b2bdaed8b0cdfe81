"""`stabletrain sweep`."""

from typing import Annotated

from typer import Option

from stabletrain.cli.arguments import DryRun, Recipe, Settings

Plan = Annotated[bool, Option("--plan", help="Time a few steps and loops, print the hours, disk and memory, and stop.")]


def sweep(recipe: Recipe, settings: Settings = None, dry_run: DryRun = False, plan: Plan = False) -> None:
    """Run a recipe for each value in KEY=A,B,C, then compare the runs.

    Several such keys make a grid. Repeat the command to go on after an interruption.
    """
    from stabletrain.config.sweep import plan_sweep

    grid = plan_sweep(recipe, settings or [])
    if dry_run:
        for point in grid.points:
            print(f"{grid.out}/{point.name}: {f'trained in {point.trained_in}' if point.trained_in else 'untrained'}")
        return
    from stabletrain.cli.paths import check_paths
    from stabletrain.storage.run_folders import output_folder

    output_folder(grid.out, "sweep")
    check_paths(grid.points[0].training)  # a wrong checkpoint fails only its own points
    if plan:
        from stabletrain.cli.planning import plan_points

        return plan_points(grid)
    from stabletrain.sweep.run import run_sweep

    run_sweep(grid)
