"""The poses of data sets for view synthesis and odometry, and where those keep them beside their pictures.

NeRF's and RealEstate10K's are brought to the default convention here, and the `pose_*` settings apply on top of that.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from stabletrain.config.commands import PoseConvention
from stabletrain.data.formats.file_lists import natural, reading
from stabletrain.data.importing.pictures import pictures_in
from stabletrain.data.importing.tables import Table, require_small
from stabletrain.utils.files import read_json

PICTURE = "picture"  # the column that names a pose's picture
COMPANIONS = re.compile(r"(images?|depths?|masks?)(_\d+)?")  # a scene's smaller copies, other cameras, depth and masks
_Y_DOWN = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # from a world with a camera's axes to ours


def nerf_table(path: Path) -> Table:
    """`transforms.json`: matrices from an OpenGL camera to a world whose z is up, in any order."""
    require_small(path, None)
    with reading(path, "does not list frames with a file_path and a transform_matrix", "Save other poses as CSV"):
        frames = read_json(path)["frames"]
        pictures = [PureWindowsPath(frame["file_path"]) for frame in frames]  # it takes both kinds of slash
        matrices = np.array([frame["transform_matrix"] for frame in frames], float) * [1, -1, -1, 1]
    rows = [{PICTURE: picture, "pose": matrix.tolist()} for picture, matrix in zip(pictures, matrices, strict=True)]
    return Table(path, sorted(enumerate(rows, 1), key=lambda row: natural(row[1][PICTURE])))


def is_realestate(path: Path) -> bool:
    """Such a file begins with its video's address."""
    with reading(path), path.open("rb") as file:
        return path.suffix.lower() == ".txt" and bool(re.match(rb"\W*https?://\S+\s+\d", file.read(1024)))


def realestate_table(path: Path) -> Table:
    """A row is a frame's microsecond, six numbers of the lens, and a 3×4 matrix from the world to the camera."""
    require_small(path, None)
    table = Table(path, [])
    with reading(path, step="Save it again; text must be UTF-8"):
        lines = list(enumerate(map(str.split, path.read_text("utf-8-sig").splitlines()), 1))
    for line, cells in [(line, cells) for line, cells in lines if cells][1:]:
        if len(cells) != 19:
            raise table.fault(line, f"it has {len(cells)} numbers, and RealEstate10K's have 19. Copy the file again.")
        time, *numbers = (table.number(line, f"number {place}", cell) for place, cell in enumerate(cells, 1))
        turn, move = np.hsplit(np.reshape(numbers[6:], (3, 4)), [3])
        pose = _Y_DOWN @ np.hstack([turn.T, -turn.T @ move])
        table.rows.append((line, {PICTURE: time, "timestamp_us": time, "pose": pose.tolist()}))
    return table


def _places(table: Table, names: Mapping[int, object], pictures: Sequence[object]) -> np.ndarray:
    rows: dict[object, int] = {}
    for row, name in names.items():
        if rows.setdefault(name, row) != row:
            raise table.fault(table.rows[row][0], f"it is the second pose of the picture {name}. Keep one.")
    return np.array([rows.get(picture, np.nan) for picture in pictures], float)


def places_by_name(table: Table, clip: Path) -> np.ndarray | None:
    """For each picture of `clip`, the row that names it, or NaN. None where names do not tell."""
    names = [cells.get(PICTURE) for _, cells in table.rows]
    if not clip.is_dir():
        return None
    files, numbers = pictures_in(clip)
    if all(isinstance(name, float) for name in names) and numbers is not None:
        places = _places(table, dict(enumerate(names)), numbers.tolist())
        return places if np.isfinite(places).sum() > 1 else None  # a count of frames may share its 0 with the times
    paths = {row: name for row, name in enumerate(names) if isinstance(name, PureWindowsPath)}
    here = {row: path for row, path in paths.items() if path.parent.name == clip.name} or paths
    stems = {row: re.sub(r"\.[A-Za-z]+$", "", path.name) for row, path in here.items()}  # NeRF's own have no suffix
    return _places(table, stems, [file.stem for file in files]) if paths else None


def with_kittis_world(table: Table, given: PoseConvention) -> PoseConvention:
    """KITTI's rows are 12 bare numbers, and its world is its first camera. With z up, that would look at the sky."""
    (line, first), usual = table.rows[0], PoseConvention()
    numbers = first.get("pose", ()) if len(first) == 1 else ()
    if (
        (given.pose_world, given.pose_camera) == (usual.pose_world, usual.pose_camera)
        and np.shape(numbers) == (12,)
        and np.allclose([table.number(line, "pose", cell) for cell in numbers], np.eye(3, 4).ravel(), atol=1e-4)
    ):
        return given.model_copy(update={"pose_world": ["z", "-x", "-y"]})
    return given


def poses_beside(clip: Path) -> Path | None:
    """Where nerfstudio, TUM RGB-D and KITTI odometry keep the poses of this folder of pictures."""
    scene = clip.parent
    kitti = scene.parent.parent / "poses" / f"{scene.name}.txt"
    files = {"images": scene / "transforms.json", "rgb": scene / "groundtruth.txt"}
    files["image_2" if (scene / "image_2").is_dir() else "image_0"] = kitti
    return path if (path := files.get(clip.name)) and path.is_file() else None
