"""Scoring videos that another program has already generated: `stabletrain score`."""

import os
from pathlib import Path
from typing import Any

from stabletrain.config.schema import Config
from stabletrain.evaluation.api import Data, python_config
from stabletrain.evaluation.measures.distances import Distances, load_distances
from stabletrain.evaluation.protocols.base import Scoring, Trial
from stabletrain.evaluation.protocols.loop.given import GivenLoops
from stabletrain.evaluation.protocols.replay.given import GivenReplays
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.run import Job, OneByOne
from stabletrain.evaluation.sources.video_files import NAMED_AT_MOST, videos_in
from stabletrain.evaluation.sources.video_layout import generated_part
from stabletrain.utils.devices import scoring_device
from stabletrain.utils.errors import UserError


def score_videos(folder: Path, config: Config, truth: Path | None = None, distances: Distances | None = None) -> Result:
    config.eval.require_fit_for_videos()
    clips, loaded = videos_in(folder), load_distances(config.eval, distances)
    true = videos_in(truth) if truth else {}
    if truth and (missing := [name for name in clips if name not in true]):
        raise UserError(f"{truth} has no true video for {', '.join(missing[:NAMED_AT_MOST])}. Give each the same name.")
    is_replay, paired = bool(config.eval.replay), {name: true[name] for name in clips if true}
    drawn, real = generated_part(clips, paired, config.eval.videos, is_replay)
    scoring: Scoring = (
        GivenReplays(drawn, real, config.eval, loaded)
        if is_replay
        else GivenLoops(drawn, real, config.data, config.eval, loaded)
    )
    videos, job = list(drawn.values()), Job(scoring_device(config.train.accelerator))
    source = OneByOne[Trial]("given", lambda trial: videos[trial.number].read())
    result = scoring.result(source, job, "given", {"videos": str(folder)})
    result.record["references"] = scoring.rows(scoring.references(), job)
    scoring.judge(result)
    if is_replay:
        result.add_notes("Videos hold no actions, so there are no long runs, and no row of turned frames.")
    return result


def score(
    folder: str | os.PathLike[str],
    data: Data | None = None,
    *,
    truth: str | os.PathLike[str] | None = None,
    actions: str | None = None,
    distances: Distances | None = None,
    **settings: Any,
) -> Result:
    """Measure the stability of videos that any program has generated, as `stabletrain score` does.

    Args:
        folder: Holds a video, a `.npy` array or a folder of pictures for each loop. Each has the real first frame,
            and then one frame for each action.
        data: A dataset of the same world, from which the checks learn how far each action really moves the picture.
        truth: A folder of the true videos, under the same names.
        actions: The name or YAML file of the action space. CS:GO's, if unset.
        distances: As for `evaluate`.
        **settings: The `eval.*` settings without their prefix. `protocol` says which loop the videos show.
    """
    config = python_config(data, actions, distances, settings)
    return score_videos(Path(folder), config, Path(truth) if truth else None, distances)
