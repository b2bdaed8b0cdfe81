"""The commands that score models and compare them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stabletrain.cli.arguments import Model, Settings
from stabletrain.utils.errors import UserError


def evaluate(model: Model, settings: Settings = None) -> None:
    """Score a model's World Stability on held-out loops or, with eval.protocol=revisit, on recorded play."""
    from stabletrain.cli.checks import check_paths, read_settings

    overrides, typed = read_settings(settings)
    check_paths(typed, [model])
    from stabletrain.evaluation.saved_models import evaluation_config, score_saved_model
    from stabletrain.report.run_page import write_evaluation
    from stabletrain.storage.run_folders import output_folder

    config = evaluation_config(model, overrides)
    out = output_folder(config.out or "", "evaluate")
    write_evaluation(out, "evaluate", config, Path(model).name or model, score_saved_model(config))


def score(
    folder: Annotated[Path, Argument(help="A video, a .npy file or a folder of frames for each loop.")],
    settings: Settings = None,
    truth: Annotated[Path | None, Option(help="The true videos, under the same names.")] = None,
) -> None:
    """Score loops that any model has generated. Each begins with its real frame.

    With data.path=FOLDER, their motion is checked against real data. With eval.loopnav=true, they are LoopNav's
    ways back, and data.path holds its clips. With eval.protocol=replay, each true video holds the frames that the
    model was given, and then the recorded ones.
    """
    from stabletrain.cli.checks import check_paths, check_video_settings, read_settings
    from stabletrain.config.resolve import with_absolute_paths
    from stabletrain.storage.run_folders import output_folder

    overrides, config = read_settings(settings)
    check_video_settings(overrides, config, truth)
    config, name = with_absolute_paths(config), folder.resolve().name
    out = output_folder(config.out or f"runs/score-{name}", "score")
    check_paths(config, local={"FOLDER": folder, "--truth": truth})
    from stabletrain.evaluation.protocols.loopnav.protocol import LoopNav
    from stabletrain.evaluation.sources.videos import score_videos
    from stabletrain.report.run_page import write_evaluation, write_loopnav_scoring
    from stabletrain.utils.devices import scoring_device

    if config.eval.loopnav:
        record = LoopNav(config.data, config.eval, folder).score_videos(scoring_device(config.train.accelerator))
        return write_loopnav_scoring(out, config, record)
    write_evaluation(out, "score", config, name, score_videos(folder, config, truth))


def _named(word: str) -> tuple[str | None, Path]:
    """A name may hold an `=`, as in `N=16`, and so does the folder of a sweep's point."""
    for cut in (place for place, char in enumerate(f"={word}") if char == "="):
        if word[cut:] and (folder := Path(word[cut:]).expanduser()).is_dir():
            return word[: max(0, cut - 1)] or None, folder
    return None, Path(word).expanduser()


def compare(
    words: Annotated[list[str], Argument(metavar="[NAME=]RUN... [out=FOLDER]", help="Run or evaluation folders.")],
    pool: Annotated[
        bool, Option(help="Give runs that differ only in `seed` one row, with intervals over seeds.")
    ] = True,
) -> None:
    """Compare scored runs, as tables, figures and a report. NAME is what they call a run."""
    outs = [word.removeprefix("out=") for word in words if word.startswith("out=")] or ["runs/comparison"]
    runs = [_named(word) for word in words if not word.startswith("out=")]
    folders = [folder for _, folder in runs]
    if not folders or not outs[-1]:
        raise UserError("Name the runs and a folder, as in: stabletrain compare runs/a runs/b out=table")
    from stabletrain.cli.checks import check_paths
    from stabletrain.storage.run_folders import output_folder

    output_folder(outs[-1], "compare")
    check_paths(local={f"run {number}": folder for number, folder in enumerate(folders, 1)})
    from stabletrain.report import comparison

    comparison.compare(folders, Path(outs[-1]).expanduser(), pool, [name for name, _ in runs])
