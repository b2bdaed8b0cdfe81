"""Which stage of memory fails: the revisit score, as the simulator takes over one stage after another.

    python benchmarks/ladder.py MODEL data.path=data/mazes data.test_split=all [KEY=VALUE ...] [--strips strips.png]

Each *rung* keeps what the one before it was given. A large drop from one rung to the next names the stage to improve.
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

import stabletrain
from stabletrain.config.resolve import parse_overrides, validate
from stabletrain.config.schema import Config
from stabletrain.data.recording.simulator import Simulator
from stabletrain.evaluation.api import prepare
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.geometry.scene import Motion, Scene
from stabletrain.methods.memory.scene_rollout import Tracking
from stabletrain.metrics.intervals import estimate
from stabletrain.models.base import WorldModel
from stabletrain.report.tables import markdown_table
from stabletrain.report.text import score_text
from stabletrain.utils.pixels import to_float

RUNGS = (
    "As it is",
    "True poses of the given frames",
    "and of the drawn ones",
    "and true depth",
    "and real frames stored in place of its own",
)
USUAL = ("eval.protocol=revisit", "eval.resolution=dynamics", "eval.episodes=64", "eval.distances=lpips")


class Clips:
    """The revisits, (B,T,…), with what the simulator knows of them in the scene's units."""

    def __init__(self, evaluator: Evaluator, scene: Scene) -> None:
        self.evaluator, store, self.given = evaluator, evaluator.dataset.store, evaluator.settings.context
        count, starts = self.given + evaluator.settings.length[0], evaluator.starts
        spans = [(start.episode, start.frames.start, count) for start in starts]
        self.frames = torch.from_numpy(np.stack([store.frames(e)[first : first + count] for e, first, _ in spans]))
        self.actions = np.stack([evaluator.footage.actions(e, first, count - 1) for e, first, _ in spans])
        with Simulator(store, surveys=True) as simulator:
            surveys = [simulator.survey(*span) for span in spans]
        depths = torch.from_numpy(np.stack([survey.depths for survey in surveys])).float()
        poses = torch.from_numpy(np.stack([survey.poses for survey in surveys])).float()
        read = scene.maps(to_float(self.frames[:, ::8].flatten(0, 1)))[:, 0]
        unit = (depths[:, ::8].flatten(0, 1) * read).median()
        self.inverse_depths = unit / depths
        self.poses = F.pad(torch.cat([poses[..., :3] / unit, poses[..., 3:]], dim=-1), (0, 1))

    def _in_turn(self, values: Tensor) -> Iterator[Tensor]:
        """The given frames' together, and then each drawn frame's."""
        return iter([values[:, : self.given].flatten(0, 1), *values[:, self.given :].unbind(1)])

    def draw(self, model: WorldModel, scene: Scene, rung: int) -> Tensor:
        poses, depths, frames = map(self._in_turn, (self.poses, self.inverse_depths, to_float(self.frames)))
        next(poses), next(frames)
        read, store = scene.maps, Tracking._store

        def advance(now: Motion, *_: Tensor) -> Motion:
            return now._replace(pose=next(poses))

        def maps(small: Tensor) -> Tensor:
            return torch.stack([next(depths), read(small)[:, 1]], dim=1)

        stages = [
            [patch.object(scene, "locate", lambda *_: self.poses[:, : self.given])],
            [patch.object(scene, "advance", advance), patch.object(scene, "spread", torch.zeros_like)],
            [patch.object(scene, "maps", maps)],
            [patch.object(Tracking, "_store", lambda own, _, *rest: store(own, next(frames), *rest))],
        ]
        with ExitStack() as stack:
            for change in (change for stage in stages[:rung] for change in stage):
                stack.enter_context(change)
            return model.rollout(self.frames[:, : self.given], self.actions, [s.seed for s in self.evaluator.starts])

    def row(self, video: Tensor) -> list[str]:
        scoring = self.evaluator.scoring
        errors = scoring.errors(self.evaluator.distances, video[:, -1:], self.frames[:, -1:])["lpips"][:, 0].numpy()
        walked, groups = np.array(scoring.walked), np.array(scoring.groups)
        return [score_text(estimate(errors[own].tolist(), groups[own].tolist())) for own in (..., ~walked, walked)]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--strips", help="write the first four clips: the truth, and then each rung")
    arguments = parser.parse_intermixed_args()
    model = stabletrain.load(arguments.model).to(memory_format=torch.channels_last)
    scene, config = model.extensions["memory"].scene, validate(Config, parse_overrides([*USUAL, *arguments.settings]))
    clips = Clips(prepare(model, config, None, "test")[1], scene)
    videos = [clips.draw(model, scene, rung) for rung in range(len(RUNGS))]
    rows = [[name, *clips.row(video)] for name, video in zip(RUNGS, videos, strict=True)]
    print(markdown_table([["", "Revisit LPIPS", "After a turn", "After a walk"], *rows], set()))
    if arguments.strips:
        shown = torch.stack([clips.frames[:, clips.given :], *videos], dim=1)[:4, :, 1::2].flatten(0, 1)
        sheet = shown.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2).numpy()
        Image.fromarray(sheet.repeat(2, axis=0).repeat(2, axis=1)).save(arguments.strips)


if __name__ == "__main__":
    main()
