"""Whether a Doom model follows each of its actions.

    python benchmarks/doom_actions.py runs/oasis-doom-steady

For each turn and walk, it takes held-out stretches in which that action is held, and gives the model 4 real frames. The
table says by how many dB of PSNR its frame is closer to the true one than two others are: the last real frame, and the
model's own frame for the opposite action. A model that only blurs wins against the first, but not against the second.
"""

import argparse

import numpy as np
import torch

import stabletrain
from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom_recorder import cached_recording
from stabletrain.metrics.pixel import psnr
from stabletrain.report.tables import markdown_table
from stabletrain.utils.pixels import to_float

ACTIONS, HORIZONS = ("mouse_x_-60", "mouse_x_+60", "w", "s", "a", "d"), (1, 4)
CONTEXT, STRETCHES = 4, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = stabletrain.load(parser.parse_args().model)
    recording = Recording(episodes=40, length=100, seed=5, frame_size=list(model.frame_size), clearance=48)
    store, space, steps = cached_recording(recording), model.action_space, max(HORIZONS)  # no recipe trains on it
    rows = [["", "Stretches", *(f"{rival}, step {k}" for k in HORIZONS for rival in ("Last frame", "Opposite"))]]
    for name in ACTIONS:
        places = [
            (episode, t - CONTEXT + 1)
            for episode in range(len(store))
            for t in range(CONTEXT - 1, store.lengths[episode] - steps, steps)
            if (store.actions(episode)[t : t + steps] == space.vector([name])).all()
        ]
        places = [places[index] for index in np.random.default_rng(0).permutation(len(places))[:STRETCHES]]
        frames = torch.tensor(np.stack([store.frames(e)[t : t + CONTEXT + steps] for e, t in places]))
        actions = np.stack([store.actions(e)[t : t + CONTEXT - 1 + steps] for e, t in places])
        opposite = np.concatenate([actions[:, :-steps], space.invert(actions[:, -steps:])], axis=1)
        own, other = (to_float(model.rollout(frames[:, :CONTEXT], taken)) for taken in (actions, opposite))
        last, true = to_float(frames[:, CONTEXT - 1]), to_float(frames[:, CONTEXT:])
        leads = [
            psnr(own[:, k - 1], true[:, k - 1]) - psnr(rival, true[:, k - 1])
            for k in HORIZONS
            for rival in (last, other[:, k - 1])
        ]
        rows.append([name, str(len(places)), *(f"{lead.mean():+.1f}" for lead in leads)])
    print(markdown_table(rows, set()))


if __name__ == "__main__":
    main()
