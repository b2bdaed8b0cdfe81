"""Fitting the field of view and each action's motion to the user's own frames.

The logarithm of the homography between two frames is linear in a small motion. A turn θ to the left shifts the
picture by f·θ and bends it by θ/f, which gives both f and θ. A step sideways shifts it without bending it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import logm

from stabletrain.config.actions import ActionSpace
from stabletrain.data.store import EpisodeStore
from stabletrain.geometry.alignment import align
from stabletrain.geometry.camera import Camera, own_steps
from stabletrain.geometry.overlay import overlay_of
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import generator

EPISODES, STEPS_PER_ACTION, FEWEST_STEPS = 400, 48, 4
MATCH = 0.7  # pairs of frames that align less well are left out
NOTICEABLE = 0.002  # half frame widths
LEAST_TURN = 0.05  # degrees; a fitted turn below this is none
POOR = 0.25  # the median error of the fitted turns, as a share of those measured
POOR_FIT = "THE FIT IS POOR"


@dataclass
class _Steps:
    """Steps of the training data, each with the motion that its frames show."""

    actions: np.ndarray
    shift: np.ndarray
    """(N,2): to the right, and up."""
    bend: np.ndarray
    """(N,2), signed as the turn that causes the shift."""
    zoom: np.ndarray
    tracked: np.ndarray
    aspect: float
    """Height over width."""
    poses: np.ndarray | None
    """(N,3,5): those of the frame before the step too."""


def _sample(store: EpisodeStore, episodes: Sequence[int], space: ActionSpace) -> list[tuple[int, int]]:
    """Some steps for each action, so that rare ones are fitted too."""
    rng = generator("camera")
    chosen = rng.permutation(episodes)[:EPISODES].tolist()
    places = [(episode, t) for episode in chosen for t in range(store.lengths[episode] - 1)]
    taken = np.concatenate([space.encode(store.actions(episode)) != 0 for episode in chosen])
    picks = {int(i) for column in taken.T for i in rng.permutation(np.flatnonzero(column))[:STEPS_PER_ACTION]}
    return [places[index] for index in sorted(picks)]


def _measure(store: EpisodeStore, places: list[tuple[int, int]], space: ActionSpace, with_poses: bool) -> _Steps:
    logs, tracked = np.zeros((len(places), 3, 3)), np.zeros(len(places), bool)
    overlay = overlay_of(store, sorted({episode for episode, _ in places}))
    for wide in (False, True):
        left = np.flatnonzero(~tracked)
        for rows in np.array_split(left, len(left) // 32 + 1) if len(left) else []:
            pairs = np.stack([store.frames(places[row][0])[places[row][1] :][:2] for row in rows])
            before, after = to_float(torch.from_numpy(pairs)).unbind(1)
            found = align(before, after, wide, precise=True, overlay=overlay)
            tracked[rows] = (found.match >= MATCH).numpy()
            for row, homography in zip(rows, found.homography.double().numpy(), strict=True):
                logs[row] = logm(homography).real if tracked[row] else 0
    poses = [np.asarray(store.poses(e))[[max(t - 1, 0), t, t + 1], :5] for e, t in places] if with_poses else None
    return _Steps(
        actions=np.concatenate([space.encode(store.actions(e)[t : t + 1]) for e, t in places]),
        shift=logs[:, :2, 2] * [1, -1],
        bend=logs[:, 2, :2] * [-1, 1],
        zoom=(logs[:, 0, 0] + logs[:, 1, 1]) / 2 - logs[:, 2, 2],
        tracked=tracked,
        aspect=store.frame_size[0] / store.frame_size[1],
        poses=None if poses is None else np.stack(poses),
    )


def regress(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Least absolute deviations, so that walls, and frames that were aligned wrongly, hardly count."""
    weights, floor = np.ones(len(y)), 1e-5 * np.abs(y).max(initial=0) + 1e-12
    for _ in range(40):
        fit = np.linalg.lstsq(x * weights[:, None], y * weights, rcond=None)[0]
        weights = np.maximum(np.abs(y - x @ fit), floor) ** -0.5
    return fit


def opposites_basis(space: ActionSpace) -> np.ndarray:
    """(A,K): a column for each pair of opposites, so that they cancel exactly, and for each other action."""
    eye = np.eye(space.size)
    inverse = [-1 if name in space.axes else j for name, j in zip(space.names, space.inverse_index, strict=True)]
    columns = [eye[i] - (eye[j] if j >= 0 else 0) for i, j in enumerate(inverse) if j < 0 or j > i]
    return np.array(columns).reshape(-1, space.size).T


def _focal(shift: np.ndarray, bend: np.ndarray, counts: np.ndarray) -> float | None:
    """The median over the actions that turn, by how much each bends the picture in all."""
    turns = (shift * bend > 0) & (np.abs(shift) > 5 * NOTICEABLE) & (np.abs(shift) < 15 * np.abs(bend))
    if not turns.any():
        return None
    focals, weights = np.sqrt(shift[turns] / bend[turns]), (counts * np.abs(bend))[turns]
    return float(np.quantile(focals, 0.5, weights=weights, method="inverted_cdf"))


def _beyond_noise(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) > 5 * NOTICEABLE, values, 0)


def _from_frames(steps: _Steps, x: np.ndarray, across: float | None) -> tuple[list[float | None], np.ndarray]:
    """The focal lengths, and each column's motion, with moves in units of the scene's depth."""
    x, rows = x[steps.tracked], steps.tracked
    counts = np.abs(x).sum(axis=0)
    shift, bend = (np.stack([regress(x, axis) for axis in both[rows].T]) for both in (steps.shift, steps.bend))
    across, down = across or _focal(shift[0], bend[0], counts), _focal(shift[1], bend[1], counts)
    if across and (down is None or abs(down / across - 1) < 0.15):  # a frame's height shows too little of the bend
        down = across
    f = np.array([[across or 1], [down or 1]])
    spread = np.array([[1], [steps.aspect**2]]) / 3
    turning = (bend * f**2 * np.sign(shift) > 0.4 * np.abs(shift)) & np.array([[bool(across)], [bool(down)]])
    turns = np.where(turning, (shift + spread * bend) / (f + spread / f), 0)  # the mean flow is the best determined
    sideways = _beyond_noise(np.where(turning, 0, shift)) / f * [[1], [-1]]
    moves = np.concatenate([_beyond_noise(regress(x, steps.zoom[rows]))[None], sideways])
    is_turn = np.abs(turns).max(axis=0) > np.abs(moves).max(axis=0)  # an action turns or walks; the rest is noise
    motion = np.concatenate([moves * ~is_turn, np.degrees(turns) * is_turn]) * (counts >= FEWEST_STEPS)
    return [across, down], motion.T


def _from_poses(steps: _Steps, x: np.ndarray, camera: Camera) -> tuple[list[float | None], np.ndarray]:
    """The same, with moves in the poses' unit. Also sets the camera's momentum and depth."""
    own, before = (part.double().numpy() for part in own_steps(torch.tensor(steps.poses)))
    rows, zeros = steps.tracked, np.zeros_like(x)
    stacked = np.block([[x, zeros, before[:, :1]], [zeros, x, before[:, 1:2]]])
    momentum = float(np.clip(regress(stacked, own[:, :2].T.flatten())[-1], 0, 0.95))
    pushes = own - np.pad(momentum * before, ((0, 0), (0, 2)))
    camera.momentum.fill_(momentum)
    focals: list[float | None] = []
    assert steps.poses is not None
    level = np.cos(np.radians(steps.poses[rows, 1, 4]))  # the rest of a tilted camera's yaw only rolls its picture
    for axis, (move, turn, share) in enumerate([(1, 3, level), (2, 4, 1)]):
        causes = np.stack([share * np.radians(own[rows, turn]), own[rows, move]], axis=1)
        f = regress(causes, steps.shift[rows, axis])[0]
        focals.append(f if (np.abs(own[rows, turn]) > 0.5).sum() >= FEWEST_STEPS and f > 0.1 else None)
    nearness = regress(np.stack([own[rows, 0], np.abs(own[rows, 3])], axis=1), steps.zoom[rows])[0]
    camera.depth.fill_(1 / nearness if nearness > 1e-9 else max(10 * np.abs(own[:, :3]).max(), 1))
    return focals, np.stack([regress(x, column) for column in pushes.T], axis=1)


def _doubts(camera: Camera, steps: _Steps, space: ActionSpace, focal: float | None) -> list[str]:
    if focal is None or (steps.poses is None and not camera.steps[:, 3:].any()):  # a given fov is no sign of a turn
        return ["no action turns the picture as a camera does"]
    doubts, tracked = [], steps.tracked
    expected = np.radians(steps.actions @ camera.steps[:, 3:].numpy()) * camera.focal.numpy()
    turning = tracked & (np.abs(expected).max(axis=1) > 10 * NOTICEABLE)
    errors = np.linalg.norm(steps.shift - expected, axis=1)[turning] / np.linalg.norm(expected[turning], axis=1)
    if len(errors) and np.median(errors) > POOR:
        doubts.append(f"turns differ from their action's by {np.median(errors):.0%} in the median")
    if tracked.mean() < 0.5:
        doubts.append(f"only {tracked.mean():.0%} of the steps could be aligned")
    taken, aligned = (steps.actions != 0).sum(axis=0), (steps.actions[tracked] != 0).sum(axis=0)
    lost = [name for name, t, a in zip(space.names, taken, aligned, strict=True) if t >= FEWEST_STEPS and a < t / 4]
    return doubts + (
        [f"the motion of {', '.join(lost)} is too large to measure"] if lost and steps.poses is None else []
    )


def _loop_motion(camera: Camera, steps: _Steps, space: ActionSpace) -> tuple[str, list[str]]:
    """What the fit says that the loop's action does, and any doubt. Every score rests on that one action."""
    name, action = "+".join(space.loop), space.vector(space.loop)
    forward, left, up, yaw, pitch = (action @ camera.steps.numpy()).tolist()
    if abs(yaw) >= max(LEAST_TURN, abs(pitch)):
        return f"{name} turns {abs(yaw):.2f}° {'left' if yaw > 0 else 'right'}", []
    if abs(pitch) >= LEAST_TURN:
        return f"{name} turns {abs(pitch):.2f}° {'down' if pitch > 0 else 'up'}", []
    if math.hypot(forward, left, up) < NOTICEABLE * camera.depth.item():
        own = (action != 0) & (space.vector() == 0)  # not the idle parts, which most steps have
        count = int((steps.actions[:, own] != 0).all(axis=1).sum())
        return f"{name} does nothing", [f"no motion was found for {name}, in {count} step(s) of it"]
    # Only its bending tells a turn from a step aside, and a long lens or a plain wall hides that.
    unsure = steps.poses is None and math.hypot(left, up) > abs(forward)
    return f"{name} moves without turning", [f"{name} looks like a step aside, but may be a turn"] if unsure else []


def fit_camera(
    camera: Camera, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace, use_poses: bool, fov: float | None
) -> str:
    """Fill `camera`, and say what was found."""
    with_poses = use_poses and store.poses(episodes[0]) is not None
    steps, basis = _measure(store, _sample(store, episodes, space), space, with_poses), opposites_basis(space)
    x, across = steps.actions @ basis, fov and 1 / math.tan(math.radians(fov) / 2)
    earlier = {name: value.clone() for name, value in camera.state_dict().items()}
    camera.load_state_dict(Camera(space.size).state_dict())
    focals, motion = _from_poses(steps, x, camera) if with_poses else _from_frames(steps, x, across)
    across = across or focals[0]
    camera.focal.copy_(torch.tensor([across or 1, focals[1] or across or 1]))
    camera.steps.copy_(torch.from_numpy(basis @ motion))
    camera.knows_poses.fill_(with_poses)
    text = f"Memory: the field of view is {camera.field_of_view:.1f}°"
    doubts = _doubts(camera, steps, space, across)
    if space.loop:
        does, unsure = _loop_motion(camera, steps, space)
        text, doubts = f"{text}, and {does}", doubts + unsure
    text += ". Poses are the data's." if with_poses else ". Poses are added up from the actions."
    if earlier["steps"].any() and not all(torch.equal(earlier[k], now) for k, now in camera.state_dict().items()):
        text += " This fit replaces the checkpoint's own, so step 0 differs from the checkpoint."
    if doubts:
        text += (
            f" {POOR_FIT}: {'; '.join(doubts)}. Remembered views will be misaligned. Check that the actions fit "
            "the frames; give data with poses, or set methods.memory.fov."
        )
    return text
