"""`stabletrain score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stabletrain.cli.arguments import Settings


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
    from stabletrain.config.resolve import flatten, parse_overrides, validate, with_absolute_paths
    from stabletrain.config.schema import Config
    from stabletrain.utils.errors import UserError

    overrides = parse_overrides(settings or [])
    config = with_absolute_paths(validate(Config, overrides))
    applies = ("out", "data.", "eval.", "train.accelerator")
    sampling = ("episodes", "every", "seed", "resolution", "precision", "graphs", "loopnav.context")
    idle = [f"eval.{key}" for key in sampling]
    if "eval.context" in flatten(overrides):
        raise UserError("eval.context: for the real frames that each video begins with, set eval.videos.real_frames.")
    if unused := [key for key in flatten(overrides) if not key.startswith(applies) or key in idle]:
        raise UserError(f"{', '.join(unused)}: `score` takes the videos as they are. Leave it out.")
    if truth and config.eval.loopnav:
        raise UserError("--truth: LoopNav's true videos are those of data.path. Leave it out.")
    if config.eval.loopnav and config.eval.videos.model_dump(exclude_defaults=True):
        raise UserError("eval.videos: LoopNav's videos hold only the generated way back. Leave it out.")
    from stabletrain.cli.paths import check_paths
    from stabletrain.storage.run_folders import output_folder

    name = folder.resolve().name
    out = output_folder(config.out or f"runs/score-{name}", "score")
    check_paths(config, local={"FOLDER": folder, "--truth": truth})
    from stabletrain.evaluation.loopnav.evaluator import LoopNav
    from stabletrain.evaluation.sources.videos import score_videos
    from stabletrain.report.run_page import write_evaluation, write_loopnav_scoring
    from stabletrain.utils.devices import scoring_device

    if config.eval.loopnav:
        record = LoopNav(config, folder).score_videos(scoring_device(config.train.accelerator))
        return write_loopnav_scoring(out, config, record)
    write_evaluation(out, "score", config, name, score_videos(folder, config, truth))
