"""Looking back in the arena: how like the truth a model draws a view that it was shown, and where creatures were.

    python benchmarks/arena_memory.py runs/arena-memory runs/arena-control [--lpips FILE] [--strips strips.png]

On each course the player stands still. A model is given 31 real steps to the left, with a loose mouse and no poses, and
then draws 24 to the right. Its last frame is compared with the simulator's by LPIPS, outside the creatures' masks.
*Vacated* pixels showed a creature in the real frame that looks the same way, and truly show none now. Their squared
error is over all 24 steps. Frames are scored before any upsampler.

The simulator turns back by the bin's exact 6°, while its recordings average 6.25°, so a model that has learned those
ends 6° off. The second column therefore allows the shift that the replay score does, of up to 5% of the width.

The last column is `eval.protocol=off-path`'s frame before the last, from its usual starts, outside those masks.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import stabletrain
from stabletrain.config.evaluation import EvalSettings
from stabletrain.config.recording import Arena
from stabletrain.config.resolve import resolve_recipe
from stabletrain.data.recording.doom import Doom
from stabletrain.data.recording.simulator import Simulator
from stabletrain.evaluation.api import prepare
from stabletrain.evaluation.measures.distances import load_distances
from stabletrain.evaluation.protocols.recorded import best_shifts, shifted
from stabletrain.evaluation.sources.rollouts import Rollouts
from stabletrain.geometry.overlay import find_overlay
from stabletrain.metrics.distance import Distance
from stabletrain.metrics.intervals import estimate
from stabletrain.report.tables import markdown_table
from stabletrain.utils.pixels import to_float

COURSES, OUT, BACK, FIRST_SEED = 32, 31, 24, 900_000
SHOWN = [1, 5, 11, 17, 23]


def course(doom: Doom, seed: int) -> tuple[np.ndarray, ...]:
    """The frames, actions, yaws and creatures' masks of one course."""
    doom.reset(seed)
    actions = np.stack([doom.space.vector([name]) for name in ["mouse_x_-60"] * OUT + ["mouse_x_+60"] * BACK])
    rows = [(doom.frame, doom.pose[3], doom.creatures())]
    for t, action in enumerate(actions):
        doom.step(action, exact=t >= OUT)
        rows.append((doom.frame, doom.pose[3], doom.creatures()))
    frames, yaws, creatures = map(np.stack, zip(*rows, strict=True))
    return frames, actions, yaws, creatures


def off_path(models: list[str], lpips: Distance) -> list[torch.Tensor]:
    """The errors of pasting the first frame, and then of each model."""
    words = ["eval.protocol=off-path", f"eval.episodes={COURSES}", "eval.resolution=dynamics", "eval.distances=mse"]
    evaluator = prepare(stabletrain.load("doom-arena"), resolve_recipe("arena/control", words), None, "test")[1]
    starts, (length,) = evaluator.starts, evaluator.settings.length
    trials = [evaluator.scoring.trial(start.number, length) for start in starts]
    trials = [replace(trial, loop=replace(trial.loop, actions=trial.loop.actions[:-1])) for trial in trials]
    actions, truth = [trial.loop.actions for trial in trials], to_float(torch.stack([trial.truth for trial in trials]))
    with Simulator(evaluator.dataset.store, surveys=True) as simulator:
        surveys = [simulator.survey(s.episode, s.position, 2 * length, actions[s.number]) for s in starts]
    creatures = torch.from_numpy(np.stack([survey.creatures[-1:] for survey in surveys]))
    sources = [Rollouts(name, stabletrain.load(name), evaluator.footage, starts, evaluator.settings) for name in models]
    drawn = [to_float(torch.stack([video[-1] for video in source.draw(trials)])) for source in sources]
    with torch.no_grad():
        return [lpips(torch.where(creatures, truth[:, -2], frame), truth[:, -2]) for frame in (truth[:, 0], *drawn)]


def interval(values: torch.Tensor) -> str:
    score = estimate(values.tolist(), range(len(values)))
    return f"{score['mean']:.3f} [{score['ci95'][0]:.3f}, {score['ci95'][1]:.3f}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--lpips", help="a local file of AlexNet's weights")
    parser.add_argument("--strips", help="write the first six courses: the truth, then each model")
    arguments = parser.parse_args()
    lpips = load_distances(EvalSettings(distances=["lpips"], lpips={"weights": arguments.lpips}))["lpips"]
    with Doom("my_way_home", [30, 56], labelled=True, arena=Arena()) as doom:
        columns = zip(*(course(doom, FIRST_SEED + number) for number in range(COURSES)), strict=True)
        frames, actions, yaws, creatures = (torch.from_numpy(np.stack(column)) for column in columns)
    truth, now = frames[:, OUT + 1 :], creatures[:, OUT + 1 :]
    nearest = ((yaws[:, OUT + 1 :, None] - yaws[:, None, : OUT + 1] + 180) % 360 - 180).abs().argmin(dim=2)
    pasted, before = (real[torch.arange(COURSES)[:, None], nearest] for real in (frames, creatures))
    vacated, overlay = before & ~now, find_overlay(frames[:, ::7].flatten(0, 1))

    videos = {"A real frame pasted": pasted}
    videos |= {name: stabletrain.load(name).rollout(frames[:, : OUT + 1], actions) for name in arguments.models}
    rows = [["", "Look back: LPIPS", "The same, once shifted", "Vacated pixels: MSE", "Off-path: LPIPS"]]
    for (name, video), aside in zip(videos.items(), off_path(arguments.models, lpips), strict=True):
        drawn, true = to_float(video), to_float(truth)
        errors = ((drawn - true).square().mean(dim=2) * vacated).sum(dim=(1, 2, 3)) / vacated.sum(dim=(1, 2, 3))
        last, end = drawn[:, -1], true[:, -1]
        with torch.no_grad():
            distances = [
                lpips(torch.where(now[:, -1, None], end, frame), end)
                for frame in (last, shifted(last, best_shifts(last, end, overlay), overlay))
            ]
        rows.append([name, *map(interval, distances), interval(errors[errors.isfinite()]), interval(aside)])
    print(markdown_table(rows, set()))
    if arguments.strips:
        shown = [truth, *(videos[name] for name in arguments.models)]
        strips = [torch.cat([*video[n : n + 2, SHOWN].flatten(0, 1)], dim=2) for n in (0, 2, 4) for video in shown]
        sheet = torch.cat(strips, dim=1).permute(1, 2, 0).numpy()
        Image.fromarray(sheet.repeat(2, axis=0).repeat(2, axis=1)).save(arguments.strips)


if __name__ == "__main__":
    main()
