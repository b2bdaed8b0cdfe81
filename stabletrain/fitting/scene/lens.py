"""The field of view, from turns on the spot. Over several steps, a wrong one bends the picture by whole pixels."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from stabletrain.fitting.scene.recordings import Recordings
from stabletrain.geometry.scene import Scene
from stabletrain.geometry.tracking import Reference, textures, track
from stabletrain.utils.randomness import generator

GAP, SETTLED = 4, 10  # steps of a turn, and steps without a push before it
FEWEST_TURNS, MOST_TURNS = 8, 128
TURNS = (8, 45)  # degrees: less shows too little of the lens, and more leaves too little in both frames
ZOOMS = np.linspace(-0.16, 0.16, 9)  # logarithms of the focal lengths that are tried, over the first fit's


def _turns_on_the_spot(recordings: Recordings) -> np.ndarray:
    places, pushed = recordings.places, np.pad(recordings.pushed, (SETTLED, GAP), constant_values=(False, True))
    still = ~sliding_window_view(pushed, SETTLED + GAP)[: len(places)].any(axis=1)
    found = []
    for episode, t in generator("lens").permutation(places[still]).tolist():
        yaws = recordings.poses[episode][t : t + GAP + 1, 3]
        if len(yaws) > GAP and TURNS[0] <= abs((yaws[-1] - yaws[0] + 180) % 360 - 180) <= TURNS[1]:
            found.append((episode, t))
        if len(found) == MOST_TURNS:
            break
    return np.array(found)


def refine_lens(scene: Scene, recordings: Recordings) -> None:
    """Take the focal length under which those turns align best. With too few of them, the first fit stands."""
    if len(places := _turns_on_the_spot(recordings)) < FEWEST_TURNS:
        return
    pairs, first, misfits = recordings.pairs(places, GAP), scene.focal, []
    usable = scene.world_pixels(1).expand(len(places), -1, -1, -1)
    before, after = (textures(frames, usable) for frames in pairs.frames)
    start, guess = pairs.poses
    spread = scene.spread((guess - start + 180) % 360 - 180) * torch.tensor([0.1, 0.1, 0.1, 0.5, 1, 1])
    for zoom in ZOOMS.tolist():
        scene.focal = first * np.exp(zoom).item()
        misfits.append(
            track(scene.optics(), Reference(before, torch.ones_like(usable), start), after, guess, spread)[1]
        )
    curve = torch.stack(misfits).clamp(min=1e-3).log().mean(dim=1).numpy()
    near = int(np.clip(curve.argmin(), 1, len(ZOOMS) - 2)) + np.arange(-1, 2)
    bend, slope, _ = np.polyfit(ZOOMS[near], curve[near], 2)
    best = np.clip(-slope / (2 * bend), ZOOMS[0], ZOOMS[-1]) if bend > 0 else ZOOMS[curve.argmin()]
    scene.focal = first * np.exp(best).item()
