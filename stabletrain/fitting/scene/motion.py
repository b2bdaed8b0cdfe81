"""How actions move the camera, from whole episodes that are tracked with the learned depth."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.fitting.camera import FEWEST_STEPS, regress
from stabletrain.fitting.scene.recordings import Recordings
from stabletrain.geometry.obstacles import Obstacles, along_walls, outlines
from stabletrain.geometry.scene import Scene, steps_between
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import generator

LONGEST, RECALLED = 256, 48  # frames of an episode, and those of them whose outlines a step goes by
NOISE = torch.tensor([0.02, 0.02, 0.01, 0.2, 0.2, 0.2])  # a tracked step may be off by this, even where it is exact
CALM = torch.tensor([0.006, 0.006, 1e-4, 0.05, 0.02, 1e-3])  # the unrest of a camera that only actions and walls move
CLEARANCES = (0.0, 0.02, 0.05, 0.08, 0.12, 0.16, 0.2)
BATCH, RATE, DECAY = 256, 5e-3, 0.1


@torch.no_grad()
def _survey(scene: Scene, recordings: Recordings, wanted: int) -> list[Tensor]:
    """Of about `wanted` steps: the action, the true step and its move.

    Then what each of the `CLEARANCES` makes of the move that was meant, and the arguments of `Obstacles`.
    """
    rows = []
    for episode, every in recordings.actions.items():
        frames, actions = to_float(torch.tensor(recordings.store.frames(episode)[:LONGEST])), every[: LONGEST - 1]
        poses = recordings.poses[episode][:LONGEST] if scene.unit else scene.locate(frames[None], actions[None])[0]
        motions = scene.motions(poses[None], actions[None])
        meant, move = motions.meant[0], motions.move[0]
        points = outlines(scene.views(poses[:-1]), scene.maps(frames[:-1]))
        seen = F.pad(points, (0, 0, 0, 0, RECALLED - 1, 0)).unfold(0, RECALLED, 1).movedim(-1, 1).flatten(1, 2)
        stopped = torch.stack(
            [along_walls(poses[:-1], meant[1:], seen, clearance) for clearance in torch.tensor(CLEARANCES)], dim=1
        )
        rows.append(
            (actions, steps_between(poses[:-1], poses[1:]), move[1:], stopped, meant[1:], move[:-1], meant[:-1])
        )
        if (wanted := wanted - len(actions)) <= 0:
            break
    return [torch.cat(column) for column in zip(*rows, strict=True)]


def _fit_turns(scene: Scene, actions: Tensor, true: Tensor, basis: np.ndarray) -> None:
    """An action that is too rare here keeps the turn of the first fit."""
    x = actions.double().numpy() @ basis
    fitted = np.stack([regress(x, angle) for angle in true[:, 3:].double().numpy().T], axis=1)
    turns = torch.from_numpy(basis @ fitted).float()
    known = torch.from_numpy(np.abs(basis) @ (np.count_nonzero(x, axis=0) >= FEWEST_STEPS) > 0)
    scene.steps[known, 3:] = (turns * (turns.abs() > NOISE[3:]))[known]


def _fit_unrest(scene: Scene, actions: Tensor, true: Tensor) -> None:
    """From the steps whose action leaves an axis alone. A hand-held camera moves then too, and a game's does not."""
    idle = (actions @ scene.steps == 0) & (torch.arange(6) >= 2)
    unrest = true.abs().where(idle, torch.nan).nanmedian(dim=0).values.nan_to_num()
    scene.unrest = torch.where(unrest > NOISE, 3 * unrest, CALM)


def fit_motion(scene: Scene, recordings: Recordings, basis: np.ndarray, effort: int) -> None:
    """Each action's turn, the unrest, the clearance and the obstacles. `effort` counts steps of gradient descent."""
    actions, true, made, stopped, *arguments = _survey(scene, recordings, 4 * effort)
    _fit_turns(scene, actions, true, basis)
    _fit_unrest(scene, actions, true)
    errors = (stopped - made[:, None]).square().sum(dim=(0, 2))
    harmless = [clearance for clearance, error in zip(CLEARANCES, errors, strict=True) if error <= errors[0]]
    scene.clearance.fill_(max(harmless))  # few steps meet a wall, so all that can be told is that it does no harm
    obstacles = Obstacles()
    for weight in obstacles.layers[-1].parameters():
        torch.nn.init.zeros_(weight)
    optimizer = torch.optim.AdamW(obstacles.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, effort)
    for rows in torch.from_numpy(generator("obstacles").integers(len(true), size=(effort, BATCH))):
        optimizer.zero_grad()
        (obstacles(*(part[rows] for part in arguments)) - made[rows]).abs().mean().backward()
        optimizer.step()
        schedule.step()
    scene.obstacles.load_state_dict(obstacles.state_dict())
