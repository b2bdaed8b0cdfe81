"""From poses as a user's tool writes them to ours, and the check of that convention against the pictures.

*Raw* poses are (T,5) or (T,6) with angles, (T,7) with a quaternion, or matrices (T,4,4). Every usual convention is
tried on pairs of frames, and the user's is refused if another clearly explains better how the picture moves.
"""

from itertools import permutations, product
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from stabletrain.config.commands import PoseConvention
from stabletrain.geometry.alignment import align
from stabletrain.geometry.overlay import find_overlay
from stabletrain.geometry.projection import full_poses, pose_matrices
from stabletrain.utils.pixels import shrink, to_float

ANGLES = ("yaw", "pitch", "roll")
# Each camera's own axes that point right, down and ahead.
CAMERAS = {"opencv": "x y z", "opengl": "x -y -z", "ros": "-y -z x", "unity": "x -y z", "unreal": "y -z x"}
_ENGINES = (("unity", "y"), ("unreal", "z"))  # with their up; a camera that never tilts hides their mirrored worlds
PAIRS, SPANS, WIDTH = 64, (1, 2, 4), 112  # how many pairs of frames are looked at, how far apart, and how closely
TRACKED = 0.6  # the match of two frames that show one scene
VISIBLE = 0.01  # motion, in half widths of the picture
FEWEST, MANY = 5, 20  # pairs that make a case
EXPLAINED = 0.3  # the share of the picture's motion that poses must account for
_FOCALS = np.geomspace(0.3, 6, 32)  # in half widths: fields of view from 147° to 19°
_FLAT_WORLDS = ["x y z", "x -z y", "x z -y", "x -y -z", "y z x", "y -z -x"]
_UNCHECKED = "The poses' convention is not checked: too few frames visibly move with them."


class WrongConventionError(Exception):
    """No `UserError`, so that `skip_bad` does not pass over it: the clips that move too little to tell share it."""


def _axes(names: list[str]) -> np.ndarray:
    """(3,3), with a row for each of these signed axes."""
    return np.array([np.eye(3)["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1) for name in names])


def quaternion_matrices(rows: np.ndarray) -> np.ndarray:
    """From (T,7): a position, and a quaternion as x, y, z, w."""
    matrices = np.tile(np.eye(4), (len(rows), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = Rotation.from_quat(rows[:, 3:]).as_matrix(), rows[:, :3]
    return matrices


def _has_angles(raw: np.ndarray) -> bool:
    return raw.shape[1] in (5, 6)


def _matrices(raw: np.ndarray, convention: PoseConvention) -> np.ndarray:
    """From our camera to our world."""
    if _has_angles(raw):
        return pose_matrices(
            torch.from_numpy(np.pad(converted(raw, convention), ((0, 0), (0, 6 - raw.shape[1]))))
        ).numpy()
    if raw.ndim == 2:
        raw = quaternion_matrices(raw if convention.pose_quaternion == "xyzw" else raw[:, [0, 1, 2, 4, 5, 6, 3]])
    matrices = np.linalg.inv(raw) if convention.pose_inverse else raw.copy()
    matrices[:, :3] = _axes([*convention.pose_world]) @ matrices[:, :3]
    matrices[:, :3, :3] = matrices[:, :3, :3] @ _axes(CAMERAS[convention.pose_camera].split()).T
    return matrices


def converted(raw: np.ndarray, convention: PoseConvention) -> np.ndarray:
    """(T,5), or (T,6) with a roll."""
    if not _has_angles(raw):
        return full_poses(torch.from_numpy(_matrices(raw, convention))).numpy()
    signs = [-1 if name in convention.pose_negate else 1 for name in ANGLES[: raw.shape[1] - 3]]
    angles = np.degrees(raw[:, 3:]) if convention.pose_angles == "radians" else raw[:, 3:]
    return np.hstack([raw[:, :3] @ _axes([*convention.pose_world]).T, angles * signs]) + 0.0  # never -0.0


def _negated(name: str) -> str:
    return name[1] if name[0] == "-" else f"-{name}"


def _changes(convention: PoseConvention, given: PoseConvention) -> list[str]:
    """The words that a command needs for it."""
    values = {name: value for name, value in convention if value != getattr(given, name)}
    return [
        f'"{name}=[{",".join(value)}]"' if isinstance(value, list) else f"{name}={str(value).lower()}"
        for name, value in values.items()
    ]


def _conventions(raw: np.ndarray, given: PoseConvention) -> list[PoseConvention]:
    """All that may be meant: first the user's, and then those that are nearest to the defaults."""
    choices: dict[str, list[Any]]
    if _has_angles(raw):
        names = [name for name, column in zip(ANGLES, raw[:, 3:].T, strict=False) if column.any()]
        levels = [(a, b, up) for up, plane in (("z", "xy"), ("y", "xz")) for a, b in permutations(plane)]
        choices = {
            "pose_world": [list(world) for axes in levels for world in product(*((a, f"-{a}") for a in axes))],
            "pose_negate": [list(filter(None, chosen)) for chosen in product(*(("", name) for name in names))],
            "pose_angles": ["degrees", "radians"],
        }
    else:
        worlds = [world.split() for world in _FLAT_WORLDS]
        choices = {
            "pose_world": worlds + [[ahead, _negated(left), up] for ahead, left, up in worlds],
            "pose_quaternion": ["xyzw", "wxyz"][: 4 - raw.ndim],
            "pose_inverse": [False, True],
            "pose_camera": list(CAMERAS),
        }
    usual = PoseConvention()
    others = [usual.model_copy(update=dict(zip(choices, each, strict=True))) for each in product(*choices.values())]
    return [given, *sorted(others, key=lambda other: len(_changes(other, usual)) + len(other.pose_negate) / 4)]


def _stands_upright(matrices: np.ndarray) -> bool:
    """Whether the camera mostly neither lies on its side nor looks straight up or down."""
    pitch, roll = full_poses(torch.from_numpy(matrices))[:, 4:].abs().median(dim=0).values.tolist()
    return bool(pitch < 70 and roll < 35)


def _pairs(raw: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(2,P) frames that have a pose of their own: some spread evenly, and some where each number changes most."""
    off = np.abs(places - places.round())
    by_nearness = np.argsort(off, kind="stable")[: np.isfinite(off).sum()]
    frames = np.sort(by_nearness[np.unique(places[by_nearness].round(), return_index=True)[1]])
    firsts = np.arange(len(frames) - 1)
    pairs = frames[np.stack([firsts, np.minimum(firsts + np.resize(SPANS, len(firsts)), len(frames) - 1)])]
    changes = np.abs(np.subtract(*raw.reshape(len(raw), -1)[places[pairs].round().astype(int)]))
    moving = np.flatnonzero(changes.any(axis=1)) if changes.any() else firsts
    most = np.argsort(changes[:, 1:5] if _has_angles(raw) else changes[:, :0], axis=0)[-FEWEST - 1 :]
    return pairs[:, np.union1d(moving[:: len(moving) // PAIRS + 1], most)]


def _picture_motion(frames: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(4,P): how the picture's centre moves right and down, grows, and spins. And which pairs could be aligned."""
    height, width = frames.shape[2:]
    size = (max(4, round(height * WIDTH / width)), WIDTH) if width > WIDTH else (height, width)
    first, second = (torch.stack([shrink(torch.tensor(frames[t]), size) for t in side]) for side in pairs)
    found = align(to_float(first), to_float(second), overlay=find_overlay(first))
    homography = (found.homography / found.homography[:, 2:, 2:]).double().numpy()
    shift = homography[:, :2, 2]
    local = homography[:, :2, :2] - shift[:, :, None] * homography[:, 2:, :2]
    growth = np.log(np.linalg.det(local).clip(0.01)) / 2
    return np.stack([*shift.T, growth, (local[:, 1, 0] - local[:, 0, 1]) / 2]), found.match.numpy() >= TRACKED


def _expected_motion(matrices: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """What comes nearest to `seen` (4,P), for cameras (2,P,4,4) with any usual lens, before a scene at any depth."""
    step = np.linalg.inv(matrices[1]) @ matrices[0]
    ahead = step[:, 2, 2].clip(0.1)
    turns = [step[:, 0, 2] / ahead, step[:, 1, 2] / ahead, -1.5 * np.log(ahead), (step[:, 1, 0] - step[:, 0, 1]) / 2]
    moves = np.stack([step[:, 0, 3], step[:, 1, 3], -step[:, 2, 3], 0 * ahead])
    turned = _FOCALS[:, None, None] * np.stack(turns)
    # The nearness of the scene is a weighted median, which leaves the least absolute error.
    ratios = (seen - turned) / np.where(moves == 0, 1, moves)
    order = ratios.argsort(axis=2)
    weights = np.take_along_axis(np.abs(moves)[None], order, 2).cumsum(axis=2)
    middle = (weights < weights[..., -1:] / 2).sum(axis=2, keepdims=True)
    expected = turned + np.take_along_axis(ratios, np.take_along_axis(order, middle, 2), 2).clip(0) * moves
    return expected[np.abs(expected - seen).sum(axis=2).argmin(axis=0), np.arange(4)]


def _beats(one: np.ndarray, other: np.ndarray, seen: np.ndarray) -> bool:
    """Whether in some kind of motion, where the two visibly differ, `one` is nearly always and by far the nearer."""
    errors = np.abs(np.stack([one, other]) - seen)
    wins, losses = errors[1] - errors[0] > VISIBLE, errors[0] - errors[1] > VISIBLE
    sums = (errors * (wins | losses)).sum(axis=2)
    return bool(((wins.sum(axis=1) >= np.maximum(FEWEST, 6 * losses.sum(axis=1))) & (sums[0] < 0.7 * sums[1])).any())


def _climbs(cameras: np.ndarray) -> bool:
    """Whether these (2,P,4,4) move far more up and down than along one of the ground's axes."""
    *level, up = np.abs(cameras[1] - cameras[0])[:, :3, 3].sum(axis=0)
    return bool(up > 3 * min(level))


def _borne_out(cameras: dict[int, np.ndarray], seen: np.ndarray) -> list[int]:
    """Those under which the poses explain the motion, and no other does so clearly better. The likeliest is first."""
    expected = {n: _expected_motion(each, seen) for n, each in cameras.items()}
    errors = {n: np.abs(motion - seen).sum() for n, motion in expected.items()}
    best = min(errors, key=errors.__getitem__)
    if errors[best] > (1 - EXPLAINED) * np.abs(seen).sum():
        return []

    def is_beaten(n: int) -> bool:
        """Over many pairs the whole error tells too. Far less of it is needed against a walk through the air."""
        margin = 0.97 if _climbs(cameras[n]) and not _climbs(cameras[best]) else 0.68 * (seen.shape[1] >= MANY)
        return errors[best] < margin * errors[n] or _beats(expected[best], expected[n], seen)

    left = [n for n in cameras if not is_beaten(n)]
    return sorted(left, key=lambda n: n > 0 and errors[n] > 1.08 * errors[best])


def _turns_slowly(cameras: np.ndarray) -> bool:
    """Frames that are turned far from each other may match by chance."""
    return bool(np.median((cameras[0, :, :3, 2] * cameras[1, :, :3, 2]).sum(axis=1)) > np.cos(np.radians(20)))


def _looks_like_radians(raw: np.ndarray) -> bool:
    return _has_angles(raw) and bool(
        np.abs(raw[:, 3:]).max() < 6.3 and np.ptp(raw[:, 3]) > 1 and (raw[:, 3] % 0.5).any()
    )


def _meaning(convention: PoseConvention, given: PoseConvention) -> str:
    camera = CAMERAS[convention.pose_camera].split()
    meanings = {
        "pose_angles": f"their angles are in {convention.pose_angles}",
        "pose_negate": f"{' and '.join(convention.pose_negate) or 'no angle'} must be negated",
        "pose_world": "the world's axes ahead, left and up are {}, {} and {}".format(*convention.pose_world),
        "pose_camera": "the camera's axes right, down and ahead are {}, {} and {}".format(*camera),
        "pose_inverse": f"they lead {'from' if convention.pose_inverse else 'to'} the world, not the other way",
        "pose_quaternion": f"their quaternions are in the order {convention.pose_quaternion}",
    }
    return ", and ".join(meanings[name] for name, value in convention if value != getattr(given, name))


def check_convention(
    where: object, raw: np.ndarray, places: np.ndarray, frames: np.ndarray, given: PoseConvention
) -> list[str]:
    """Gives notes. `places` are each frame's position among the `raw` poses, or NaN."""
    escape = "poses=none leaves all poses out, and check_poses=false takes them as they are."
    pairs = _pairs(raw, places)
    rows, conventions = raw[places[pairs].round().astype(int).flatten()], _conventions(raw, given)
    cameras = [_matrices(rows, convention).reshape(2, -1, 4, 4) for convention in conventions]
    proper = [n for n, each in enumerate(cameras) if np.linalg.det(each[0, 0]) > 0]
    fitting = [n for n in proper if _has_angles(raw) or _stands_upright(cameras[n][0])] or proper
    notes, cause = [_UNCHECKED], "put the camera on its side or its head, or mirror it"
    if pairs.shape[1] >= FEWEST and min(frames.shape[2:]) >= 8:
        seen, tracked = _picture_motion(frames, pairs)
        moving = (tracked & (np.abs(seen).max(axis=0) > 2 * VISIBLE)).sum()
        if tracked.sum() < min(MANY, len(tracked) / 3):
            if given.pose_angles == "degrees" and _looks_like_radians(raw):
                conventions, fitting = [given, given.model_copy(update={"pose_angles": "radians"})], [1]
                cause = "turn by a few degrees at most, while the picture changes altogether"
        elif moving >= FEWEST:
            if borne_out := _borne_out({n: cameras[n][:, tracked] for n in fitting}, seen[:, tracked]):
                fitting, notes, cause = borne_out, [], "do not fit how the picture moves"
            elif moving >= max(2 * FEWEST, len(tracked) / 2) and _turns_slowly(cameras[0]):
                raise WrongConventionError(
                    f"{where}: the poses do not fit how the picture moves, in any usual convention. They may belong "
                    f"to other frames, or not to the camera. Mend them. {escape}"
                )
    if fitting[0]:
        found = conventions[fitting[0]]
        engines = [c for n in fitting if ((c := conventions[n]).pose_camera, c.pose_world[2]) in _ENGINES]
        rival = [f" (from {c.pose_camera.title()}, {' '.join(_changes(c, given))})" for c in engines[:1] if c != found]
        raise WrongConventionError(
            f"{where}: the poses {cause}. It seems that {_meaning(found, given)}. Set "
            f"{' '.join(_changes(found, given))}{''.join(rival)}, and try again. {escape}"
        )
    return notes
