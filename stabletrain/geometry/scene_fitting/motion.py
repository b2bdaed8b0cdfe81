"""How actions move the camera, from whole episodes that are tracked with the learned depth."""

import numpy as np
import torch
from torch import Tensor

from stabletrain.geometry.camera import turned
from stabletrain.geometry.fitting import FEWEST_STEPS, regress
from stabletrain.geometry.obstacles import Obstacles, glance
from stabletrain.geometry.scene import Scene, steps_between
from stabletrain.geometry.scene_fitting.recordings import Recordings
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import generator

LONGEST = 256  # frames of an episode
NOISE = torch.tensor([0.02, 0.02, 0.01, 0.2, 0.2, 0.2])  # a tracked step may be off by this, even where it is exact
CALM = torch.tensor([0.03, 0.03, 1e-4, 0.05, 0.02, 1e-3])  # the unrest of a camera that only actions and walls move
BATCH, RATE, DECAY = 256, 5e-3, 0.3


@torch.no_grad()
def _survey(scene: Scene, recordings: Recordings, wanted: int) -> list[Tensor]:
    """For about `wanted` steps: the action, the true step, and then the arguments of `Obstacles`."""
    rows = []
    for episode, every in recordings.actions.items():
        frames, actions = to_float(torch.tensor(recordings.store.frames(episode)[:LONGEST])), every[: LONGEST - 1]
        poses = recordings.poses[episode][:LONGEST] if scene.unit else scene.locate(frames[None], actions[None])[0]
        motions = scene.motions(poses[None], actions[None])
        meant, move = motions.meant[0], motions.move[0]
        moves = turned(torch.stack([meant[1:], move[:-1], meant[:-1]]), -poses[1:, 3])[..., :2]
        rows.append((actions, steps_between(poses[:-1], poses[1:]), glance(scene.read(frames[:-1])), *moves))
        if (wanted := wanted - len(actions)) <= 0:
            break
    return [torch.cat(column) for column in zip(*rows, strict=True)]


def _fit_turns(scene: Scene, actions: Tensor, true: Tensor, basis: np.ndarray) -> None:
    """An action that is too rare here keeps the turn of the first fit."""
    x = actions.double().numpy() @ basis
    turns = np.stack([regress(x, angle) for angle in true[:, 3:].double().numpy().T], axis=1)
    turns = torch.from_numpy(basis @ turns).float()
    known = torch.from_numpy(np.abs(basis) @ (np.count_nonzero(x, axis=0) >= FEWEST_STEPS) > 0)
    scene.steps[known, 3:] = (turns * (turns.abs() > NOISE[3:]))[known]


def _fit_unrest(scene: Scene, actions: Tensor, true: Tensor) -> None:
    """From the steps whose action leaves an axis alone. A hand-held camera moves then too, and a game's does not."""
    idle = (actions @ scene.steps == 0) & (torch.arange(6) >= 2)
    unrest = true.abs().where(idle, torch.nan).nanmedian(dim=0).values.nan_to_num()
    scene.unrest = torch.where(unrest > NOISE, 3 * unrest, CALM)


def fit_motion(scene: Scene, recordings: Recordings, basis: np.ndarray, effort: int) -> None:
    """Each action's turn, the unrest, and the obstacles. `effort` is the number of steps of gradient descent."""
    actions, true, *arguments = _survey(scene, recordings, 4 * effort)
    _fit_turns(scene, actions, true, basis)
    _fit_unrest(scene, actions, true)
    obstacles = Obstacles()
    for weight in obstacles.layers[-1].parameters():
        torch.nn.init.zeros_(weight)
    optimizer = torch.optim.AdamW(obstacles.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, effort)
    for rows in torch.from_numpy(generator("obstacles").integers(len(true), size=(effort, BATCH))):
        optimizer.zero_grad()
        (obstacles(*(part[rows] for part in arguments)) - true[rows, :2]).abs().mean().backward()
        optimizer.step()
        schedule.step()
    scene.obstacles.load_state_dict(obstacles.state_dict())
