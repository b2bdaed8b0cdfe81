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
from stabletrain.fitting.overlay import overlay_of, sampled_frames
from stabletrain.geometry.alignment import align_steps
from stabletrain.geometry.camera import Camera, own_steps
from stabletrain.geometry.overlay import find_overlay, picture_box
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import size_text, to_float
from stabletrain.utils.randomness import generator

EPISODES, STEPS_PER_ACTION, FEWEST_STEPS = 400, 48, 4
MATCH = 0.7  # pairs of frames that align less well are left out
NOTICEABLE = 0.002  # half frame widths
LEAST_TURN = 0.05  # degrees; a fitted turn below this is none
POOR, WRONG = 0.25, 0.6  # for `Fit.turn_error`. Mouse bins that each cover a range of turns lie between the two
OFF_CENTRE = 0.15  # half widths of a picture, from its middle to the frame's, about which remembered views are turned


@dataclass
class Fit:
    text: str
    """What was found."""
    faults: list[str]
    """Why poses that are added up with this camera would not be those of the frames."""
    turn_error: float = 0.0
    """The median error of the fitted turns, as a share of them."""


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
    """Height over width, of the picture between any bars. Lengths here are in its half widths."""
    width: float
    """The picture's, as a share of the frame's."""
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
    sample = sampled_frames(store, sorted({episode for episode, _ in places}))
    picture = sample[..., *(box := picture_box(sample))]
    overlay = find_overlay(picture)
    for wide in (False, True):
        left = np.flatnonzero(~tracked)
        for rows in np.array_split(left, len(left) // 32 + 1) if len(left) else []:
            pairs = np.stack([store.frames(places[row][0])[places[row][1] :][:2] for row in rows])
            before, after = to_float(torch.from_numpy(pairs)[..., *box]).unbind(1)
            found = align_steps(before, after, wide, precise=True, overlay=overlay)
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
        aspect=picture.shape[2] / picture.shape[3],
        width=picture.shape[3] / sample.shape[3],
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


def _turn_error(camera: Camera, steps: _Steps) -> float:
    expected = np.radians(steps.actions @ camera.steps[:, 3:].numpy()) * camera.focal.numpy()
    turning = steps.tracked & (np.abs(expected).max(axis=1) > 10 * NOTICEABLE)
    errors = np.linalg.norm(steps.shift - expected, axis=1)[turning] / np.linalg.norm(expected[turning], axis=1)
    return float(np.median(errors)) if len(errors) else 0.0


def _faults(camera: Camera, steps: _Steps, space: ActionSpace, focal: float | None) -> list[str]:
    if not camera.steps.any():
        return ["no action moves the picture as a camera does"]
    faults, tracked = [], steps.tracked
    if focal is None and camera.steps[:, 3:].abs().max() >= LEAST_TURN:
        faults.append("the turns do not show the field of view, which methods.memory.fov can give")
    if (error := _turn_error(camera, steps)) > WRONG:
        faults.append(f"turns differ from their action's by {error:.0%} in the median")
    if steps.poses is not None:
        return faults
    if tracked.mean() < 0.5:
        return [*faults, f"only {tracked.mean():.0%} of the steps could be aligned"]
    taken, aligned = (steps.actions != 0).sum(axis=0), (steps.actions[tracked] != 0).sum(axis=0)
    lost = [name for name, t, a in zip(space.names, taken, aligned, strict=True) if t >= FEWEST_STEPS and a < t / 4]
    return faults + ([f"the motion of {', '.join(lost)} is too large to measure"] if lost else [])


def loop_motion(camera: Camera, space: ActionSpace) -> str | None:
    """What the camera does under the loop's action, on which every score rests. None if it does nothing."""
    name, step = "+".join(space.loop), space.vector(space.loop) @ camera.steps.numpy()
    forward, left, up, yaw, pitch = step.tolist()
    if abs(yaw) >= max(LEAST_TURN, abs(pitch)):
        return f"{name} turns {abs(yaw):.2f}° {'left' if yaw > 0 else 'right'}"
    if abs(pitch) >= LEAST_TURN:
        return f"{name} turns {abs(pitch):.2f}° {'down' if pitch > 0 else 'up'}"
    return f"{name} moves without turning" if math.hypot(forward, left, up) >= NOTICEABLE * camera.depth else None


def field_of_view(camera: Camera, width: float) -> float:
    """In degrees, across a picture that has this share of the frame's `width`."""
    return math.degrees(2 * math.atan(width / camera.focal[0].item()))


def require_centred(store: EpisodeStore, episodes: Sequence[int]) -> None:
    """A camera's axis goes through the middle of the frame, so bars must lie evenly around the picture."""
    rows, columns = box = picture_box(sample := sampled_frames(store, episodes))
    off = max(abs(side.start + side.stop - whole) for side, whole in zip(box, sample.shape[2:], strict=True))
    if off > OFF_CENTRE * (columns.stop - columns.start) and overlay_of(store, episodes) is not None:
        raise UserError(
            f"methods.memory needs the picture in the middle of the frame. In these frames of "
            f"{size_text(sample.shape[2:])} it has rows {rows.start} to {rows.stop - 1} and columns {columns.start} "
            f"to {columns.stop - 1}, and the rest is bars. Crop those off, or make them equal on both sides."
        )


def fit_camera(
    camera: Camera, store: EpisodeStore, episodes: Sequence[int], space: ActionSpace, use_poses: bool, fov: float | None
) -> Fit:
    """Fill `camera`. Bars are left out, so `fov` is that of the picture between them."""
    if not (places := _sample(store, episodes, space)):
        return Fit("", ["the episodes take no action"])
    with_poses = use_poses and store.poses(episodes[0]) is not None
    steps, basis = _measure(store, places, space, with_poses), opposites_basis(space)
    x, across = steps.actions @ basis, fov and 1 / math.tan(math.radians(fov) / 2)
    camera.load_state_dict(Camera(space.size).state_dict())
    focals, motion = _from_poses(steps, x, camera) if with_poses else _from_frames(steps, x, across)
    across = across or focals[0]
    camera.focal.copy_(torch.tensor([across or 1, focals[1] or across or 1]))
    camera.steps.copy_(torch.from_numpy(basis @ motion))
    camera.knows_poses.fill_(with_poses)
    faults, turn_error = _faults(camera, steps, space, across), _turn_error(camera, steps)
    camera.focal *= steps.width
    text = f"Memory: the field of view is {field_of_view(camera, steps.width):.1f}°"
    text = text if across else "Memory: no action turns the camera"
    if space.loop and (does := loop_motion(camera, space)):
        text += f", and {does}"
    elif space.loop:
        own = (space.vector(space.loop) != 0) & (space.vector() == 0)  # not the idle parts, which most steps have
        count = int((steps.actions[:, own] != 0).all(axis=1).sum())
        faults.append(f"no motion was found for {'+'.join(space.loop)}, the loop's action, in {count} step(s) of it")
    text += ". Poses are the data's." if with_poses else ". Poses are added up from the actions."
    return Fit(text, faults, turn_error)
