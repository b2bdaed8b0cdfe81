"""The README's animation: a finished run's first three test loops, before and after its training.

python benchmarks/animation.py runs/quickstart docs/quickstart.webp
"""

import argparse
from pathlib import Path

import numpy as np

from stabletrain.evaluation.result import Result
from stabletrain.report.pictures import Sheet
from stabletrain.training.callbacks.stability import result_folder

LOOPS, ZOOM = 3, 2
STEP, PAUSE = 110, 1400  # milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("to", type=Path)
    arguments = parser.parse_args()
    before, after = Result.read(result_folder(arguments.run, "test", 0)), Result.read(arguments.run)
    videos = {
        name: np.stack([result.videos[n] for n in range(LOOPS)], axis=1).repeat(ZOOM, axis=3).repeat(ZOOM, axis=4)
        for name, result in (("Before", before), ("After: with memory", after))
    }
    out, back = after.turn, len(after.videos[0]) - 1 - after.turn
    captions = ["The real start", *["Turning left"] * out, *["Turning back"] * (back - 1), "Back at the start"]
    first, *others = (
        Sheet({name: video[t] for name, video in videos.items()}, [f"Step {t}. {caption}"]).image()
        for t, caption in enumerate(captions)
    )
    durations = [PAUSE, *[STEP] * (len(others) - 1), PAUSE]
    first.save(arguments.to, save_all=True, append_images=others, duration=durations, loop=0, quality=70)


if __name__ == "__main__":
    main()
