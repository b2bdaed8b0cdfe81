"""The README's animation: a base and its fine-tune walk forward and back, from the first three test starts of that run.

python benchmarks/animation.py doom-mazes runs/quickstart docs/quickstart.webp
"""

import argparse
from pathlib import Path

import numpy as np

import stabletrain
from stabletrain.config.resolve import CONFIG, resolve_recipe
from stabletrain.evaluation.api import prepare
from stabletrain.report.pictures import Sheet

LOOPS, ZOOM = 3, 2
STEP, PAUSE = 110, 1400  # milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base")
    parser.add_argument("run", type=Path)
    parser.add_argument("to", type=Path)
    arguments = parser.parse_args()
    words = ["eval.protocol=forward-back", f"eval.episodes={LOOPS}", "eval.distances=mse"]
    config, videos = resolve_recipe(str(arguments.run / CONFIG), words), {}
    for name, reference in (("Before", arguments.base), ("After: with memory", arguments.run)):
        model, evaluator = prepare(stabletrain.load(reference), config, None, "test")
        loops = evaluator.score(model).videos
        videos[name] = np.stack([loops[n] for n in range(LOOPS)], axis=1).repeat(ZOOM, axis=3).repeat(ZOOM, axis=4)
    walk, slide = config.eval.length[0], ["Sliding to a stop"] * config.eval.loop.rest
    captions = ["The real start", *["Walking forward"] * walk, *slide, *["Walking back"] * walk, *slide[1:]]
    first, *others = (
        Sheet({name: video[t] for name, video in videos.items()}, [f"Step {t}. {caption}"]).image()
        for t, caption in enumerate([*captions, "Back at the start"])
    )
    durations = [PAUSE, *[STEP] * (len(others) - 1), PAUSE]
    first.save(arguments.to, save_all=True, append_images=others, duration=durations, loop=0, quality=70)


if __name__ == "__main__":
    main()
