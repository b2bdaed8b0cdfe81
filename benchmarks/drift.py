"""How much Doom models fade in 200 steps of held-out play, and what keeping them from it costs in accuracy.

    python benchmarks/drift.py doom-small runs/doom-drift [--arena] [--strips strips.png]

Each model gets 4 real frames and the recorded actions of 16 clips. KID compares DINOv2-small's class tokens of its
frames with those of the true ones, at 56×98, at every 16th step from 32 on. It is the usual unbiased estimate, which
treats frames as independent, so two halves of the true clips do not score 0. `eval.protocol=replay` allows for that,
and takes its size from `eval.dino.size`, so the two do not compare.
A frame is *plain* if it is nearly one colour, as a wall from close by is.
`methods.drift.variety` trains on that very measure, so it says little of a model that had that loss.
"""

import argparse

import numpy as np
import torch
from PIL import Image

import stabletrain
from stabletrain.config.evaluation import DinoSettings
from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom_recorder import cached_recording
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.measures.real_motion import step_motion
from stabletrain.fitting.overlay import overlay_of
from stabletrain.methods.variety import spread
from stabletrain.metrics.dino import Dino
from stabletrain.metrics.kid import cubic_kernel
from stabletrain.metrics.pixel import psnr
from stabletrain.report.tables import markdown_table
from stabletrain.utils.pixels import to_float

CLIPS, CONTEXT, STEPS, NEAR, LAST = 16, 4, 200, 4, 24
PLAIN = 0.03  # the `spread` below which a frame is plain
SHOWN = [0, 3, 7, 15, 31, 47, 63, 64, 65, 66, 100, 130, 160, 199]


def plain_kid(x: np.ndarray, y: np.ndarray) -> float:
    within = sum((k.sum() - k.trace()) / (len(k) * (len(k) - 1)) for k in (cubic_kernel(x, x), cubic_kernel(y, y)))
    return float(within - 2 * cubic_kernel(x, y).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--arena", action="store_true", help="play in the arena, in place of the bare world")
    parser.add_argument("--strips", help="write the first five clips: the truth, then each model")
    arguments = parser.parse_args()
    world = {"arena": True, "clearance": 48} if arguments.arena else {}
    store = cached_recording(Recording(episodes=2 * CLIPS, length=210, seed=5, **world))  # no recipe trains on it
    frames = torch.tensor(np.stack([store.frames(episode) for episode in range(len(store))]))
    actions = np.stack([store.actions(episode) for episode in range(len(store))])
    dino, overlay = Dino(DinoSettings(size=56)), overlay_of(store, range(len(store)))

    def features(videos: torch.Tensor) -> np.ndarray:
        return dino.class_tokens(to_float(videos[:, 32::16].flatten(0, 1))).numpy()

    def last_motion(videos: torch.Tensor) -> np.ndarray:
        return step_motion(videos[:, -LAST - 1 : -1].flatten(0, 1), videos[:, -LAST:].flatten(0, 1), overlay)

    def plain(videos: torch.Tensor) -> str:
        return f"{(spread(to_float(videos[:, 32:].flatten(0, 1)), overlay) < PLAIN).float().mean():.0%}"

    def near_psnr(model: stabletrain.WorldModel, t: int) -> torch.Tensor:
        drawn = model.rollout(frames[:, t : t + CONTEXT], actions[:, t : t + CONTEXT + NEAR - 1])
        return psnr(to_float(drawn[:, -1]), to_float(frames[:, t + CONTEXT + NEAR - 1]))

    videos = [frames[:CLIPS, CONTEXT : CONTEXT + STEPS]]
    real, real_motion = features(videos[0]), last_motion(videos[0])
    rows = [["", "KID", f"PSNR after {NEAR} steps", f"Speed in the last {LAST} steps", "Steps that follow", "Plain"]]
    halves = plain_kid(*np.split(real, 2))
    rows.append(["Two halves of the true clips", f"{halves:.1f}", "-", "-", "-", plain(videos[0])])
    for name in arguments.models:
        model = stabletrain.load(name)
        videos.append(model.rollout(frames[:CLIPS, :CONTEXT], actions[:CLIPS, : CONTEXT + STEPS - 1]))
        signs = checks.speed_signs(last_motion(videos[-1]), real_motion, {"all": np.ones(CLIPS * LAST, bool)})
        accuracy = torch.cat([near_psnr(model, t) for t in (20, 70, 120)]).mean()
        kid = plain_kid(features(videos[-1]), real)
        motion = f"{signs['speed_all']:.2f}", f"{signs['continuity']:.0%}"
        rows.append([name, f"{kid:.1f}", f"{accuracy:.2f}", *motion, plain(videos[-1])])
    print(markdown_table(rows, set()))
    if arguments.strips:
        strips = [np.concatenate(list(video[clip, SHOWN].numpy()), axis=2) for clip in range(5) for video in videos]
        sheet = np.concatenate(strips, axis=1).transpose(1, 2, 0)
        Image.fromarray(sheet.repeat(2, axis=0).repeat(2, axis=1)).save(arguments.strips)


if __name__ == "__main__":
    main()
