"""NWM's trajectories: for each, a folder of numbered pictures with `traj_data.pkl`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from stabletrain.config.actions import ActionSpace
from stabletrain.config.commands import ImportCommand
from stabletrain.data.formats.file_lists import natural, stamp, visible_files
from stabletrain.data.importing.action_tables import ActionReader
from stabletrain.data.importing.pose_tables import NWM_FILE
from stabletrain.data.importing.recordings import Recording, read_recording
from stabletrain.data.importing.videos import outline
from stabletrain.data.store import Episode, Source
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import UNFITTED


def _read(recording: Recording, space: ActionSpace, frame_size: Sequence[int]) -> list[Episode]:
    if not recording.poses[0].is_file():
        raise UserError(f"{recording.clips[0]} has pictures and no {NWM_FILE}. Restore that, or move the folder away.")
    size = outline(recording.clips[0])[2] if tuple(frame_size) == UNFITTED else frame_size
    return read_recording(recording, ActionReader(space), ImportCommand(actions=space.name, frame_size=list(size)))


def find(path: Path, frame_size: Sequence[int]) -> Source | None:
    files = sorted((file for depth in ("", "*/", "*/*/") for file in path.glob(depth + NWM_FILE)), key=natural)
    if not files:
        return None
    beside = (
        one for parent in {file.parent.parent for file in files if file.parent != path} for one in parent.iterdir()
    )
    files = sorted({*files, *(one / NWM_FILE for one in beside if any(one.glob("[0-9]*.[jp][pn]g")))}, key=natural)
    space, readers = ActionSpace.named("nwm"), {}
    for file in files:
        name = path.name if file.parent == path else file.parent.relative_to(path).as_posix()
        recording = Recording(name, [file.parent], poses=[file])
        readers[stamp(*visible_files(file.parent))] = partial(_read, recording, space, frame_size)
    return Source("nwm", [str(path), list(frame_size)], readers, {"action_space": space.declaration()})
