"""`stabletrain import`: videos or folders of pictures, each with a table of actions, into an episode store."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from stabletrain.config.actions import ActionSpace
from stabletrain.config.commands import ImportCommand
from stabletrain.data.formats.file_lists import stamp, visible_files
from stabletrain.data.importing.action_tables import ActionReader
from stabletrain.data.importing.camera_files import COMPANIONS, is_realestate, poses_beside
from stabletrain.data.importing.pictures import PICTURES
from stabletrain.data.importing.pose_conventions import WrongConventionError
from stabletrain.data.importing.pose_tables import NWM_FILE, holds_poses
from stabletrain.data.importing.recordings import Recording, read_recording, require_keepable
from stabletrain.data.importing.tables import SUFFIXES
from stabletrain.data.importing.videos import find_clips, outline
from stabletrain.data.store import INDEX, Episode, EpisodeStore, Preview, Source, stored_names, write_new_store
from stabletrain.data.store.layout import recording_of
from stabletrain.data.store.writing import store_folder
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.pixels import size_text
from stabletrain.utils.terminal import say

READER_VERSION = 3  # raise it when the same files give other episodes, so that importing again reads them anew
MOST_NOTES = 20
_HELD_OUT = {"train": False, "training": False, "test": True, "val": True, "valid": True, "validation": True}


def _stem(clip: Path) -> str:
    return clip.name if clip.is_dir() else clip.stem


def _table_names(clip: Path, kind: str) -> list[tuple[Path, str]]:
    """Where a clip's actions or poses may be: a folder, and a file name without its suffix."""
    stem = _stem(clip).lower()
    names = [f"{stem}{joint}{kind}" for joint in "._-"] + [stem] * (kind == "actions")
    return [*((clip.parent, name) for name in names), (clip, kind)]


def _named_poses(clip: Path, folder: Path, pattern: str) -> list[Path]:
    """The file that `poses=pattern` names in the clip's own folder, or else in the nearest one above it."""
    places = (
        place / pattern.replace("*", _stem(clip)) for place in (clip, *clip.parents) if place.is_relative_to(folder)
    )
    return list(filter(Path.is_file, places))[:1]


def _recordings(folder: Path, files: list[Path], reader: ActionReader, command: ImportCommand) -> list[Recording]:
    index: dict[tuple[Path, str], list[Path]] = {}
    for path in files:
        if path.suffix.lower() in SUFFIXES:
            index.setdefault((path.parent, path.stem.lower()), []).append(path)
    found: dict[tuple[Path, str], Recording] = {}
    beside, known = {clip: poses_beside(clip) for clip in find_clips(folder, arrays=False)}, set(files)
    scenes = {clip.parent for clip, poses in beside.items() if poses}
    for clip in beside:
        actions, poses = ([p for at in _table_names(clip, k) for p in index.get(at, [])] for k in ("actions", "poses"))
        if command.poses not in (None, "none"):
            poses = _named_poses(clip, folder, command.poses or "")
        elif not poses:
            own = [path for path in (clip / NWM_FILE, clip / "transforms.json", beside[clip]) if path in known]
            poses = [*filter(is_realestate, actions), *filter(None, own)]
        actions = [path for path in actions if path not in poses]
        if clip.parent in scenes:  # TUM's rgb.txt only lists the pictures
            actions = [path for path in actions if path.suffix != ".txt" or reader.names_actions(path)]
        if len(actions) > 1:
            actions = [path for path in actions if reader.names_actions(path) or not holds_poses(path)]
        if clip.parent in scenes and COMPANIONS.fullmatch(clip.name) and not (beside[clip] or actions):
            continue
        name = (clip if clip.is_dir() else clip.with_suffix("")).relative_to(folder).as_posix()
        recording = Recording(name, [], actions, [] if command.poses == "none" and actions else poses)
        found.setdefault((clip.parent, _stem(clip).lower()), recording).clips.append(clip)
    if not found:
        raise UserError(f"{folder} holds no videos or folders of pictures. Check the path.")
    return list(found.values())


def _require_named_poses(recordings: list[Recording], pattern: str) -> None:
    owners: dict[Path, str] = {}
    for recording in recordings:
        for path in recording.poses:
            if (other := owners.setdefault(path, recording.name)) != recording.name:
                raise UserError(
                    f"poses={pattern} gives {path} to both {other} and {recording.name}. Give each clip a file of its "
                    "own, and write * for the clip's name."
                )
    if not owners:
        raise UserError(f"poses={pattern} names no file beside any clip. Correct it.")


def _unclaimed(
    files: list[Path], recordings: list[Recording], reader: ActionReader, command: ImportCommand
) -> dict[Path, str]:
    """The tables of actions or of poses that no clip claims, each with its problem."""
    claimed = {path for recording in recordings for path in (*recording.clips, *recording.actions, *recording.poses)}
    left = [path for path in files if path not in claimed]
    unknown = {path.with_suffix(""): path.name for path in left if path.suffix.lower() not in SUFFIXES}
    problems = {}
    for path in left:
        leave_out, alike = f'leave it out with "ignore=[{path.name}]"', unknown.get(path.with_suffix(""))
        if path.suffix.lower() in SUFFIXES and (alike if path.suffix.lower() == ".npy" else reader.names_actions(path)):
            unread = f", and {alike} is none that can be read" if alike else ""
            problems[path] = (
                f"{path} holds actions, but no clip has its name{unread}. Put a video beside it, or a folder that "
                f"holds only one series of pictures; or {leave_out}."
            )
        elif command.poses != "none" and holds_poses(path):
            stems = [stem for r in recordings if (stem := _stem(r.clips[0])) in path.name]
            place = "" if any(r.clips[0].is_relative_to(path.parent) for r in recordings) else f"{path.parent.name}/"
            pattern = place + (path.name.replace(max(stems, key=len), "*", 1) if stems else path.name)
            problems[path] = (
                f'{path} seems to hold poses, but no clip claims it by name. Read it with "poses={pattern}", '
                f"{leave_out}, or import no poses with poses=none."
            )
    return problems


def _refuse(problem: str) -> NoReturn:
    raise UserError(problem)


def _read(recording: Recording, reader: ActionReader, command: ImportCommand, scratch: Path) -> list[Episode]:
    try:
        return read_recording(recording, reader, command, scratch)
    except UserError as error:
        if command.skip_bad:
            raise
        raise UserError(str(error), "skip_bad=true leaves out the clips that cannot be read.") from error


def _stored_bytes(clip: Path, command: ImportCommand, actions: int) -> int:
    count, seconds, own = outline(clip)
    require_keepable(clip, own, command.frame_size)
    height, width = command.frame_size or own
    steps = seconds * command.rate if seconds and command.rate else count / command.stride
    return round(steps * (3 * height * width + 4 * actions))


def _keep_earlier(out: Path, names: list[str]) -> None:
    """Importing again brings a store up to date, but never drops an episode whose files are gone."""
    if gone := sorted(stored_names(out) - set(names)):
        raise UserError(
            f"out: {out} holds {len(gone)} episodes that the folder lacks, such as {gone[0]}, and nothing was "
            "overwritten. Choose a new out."
        )


def _source(folder: Path, out: Path, command: ImportCommand) -> Source:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give one that holds videos, or folders of pictures, with actions.")
    space = ActionSpace.named(command.actions)
    reader, store = ActionReader(space, command.ignore), out.resolve()
    files = [
        path
        for path in visible_files(folder)
        if path.suffix.lower() not in PICTURES and not path.resolve().is_relative_to(store)
        if not any(fnmatchcase(path.name.lower(), pattern) for pattern in reader.ignore if "." in pattern)
    ]
    recordings = _recordings(folder, files, reader, command)
    splits = [_HELD_OUT.get(recording.name.partition("/")[0].lower()) for recording in recordings]
    has_split = {False, True} <= set(splits)
    if has_split and None in splits:
        stray = recordings[splits.index(None)].clips[0]
        raise UserError(f"{stray} lies beside the train and test folders. Move it into one.")
    _keep_earlier(out, [recording.name for recording in recordings])
    if command.poses and command.poses != "none":
        _require_named_poses(recordings, command.poses)
    unclaimed = _unclaimed(files, recordings, reader, command)
    if unclaimed and not command.skip_bad:
        more = f"{len(unclaimed) - 5} more are left over. " * (len(unclaimed) > 5)
        raise UserError(*list(unclaimed.values())[:5], f"{more}skip_bad=true leaves out all that no clip claims.")
    # All that decides what a clip's files become. What else the space declares is only copied into the header.
    meaning = [space.kind, space.names, space.units, space.idle, space.exclusive]
    manner = digest([READER_VERSION, meaning, has_split, command.model_dump(exclude={"actions", "out", "skip_bad"})])
    readers: dict[str, Callable[[], list[Episode]]] = {}
    previews = {}
    for recording, split in zip(recordings, splits, strict=True):
        recording.held_out = split if has_split else None
        own = [file for clip in recording.clips for file in (visible_files(clip) if clip.is_dir() else [clip])]
        key = stamp(*own, *recording.actions, *recording.poses, member=manner)
        readers[key] = partial(_read, recording, reader, command, out)
        previews[key] = Preview(size=partial(_stored_bytes, recording.clips[0], command, space.size))
    for path, problem in unclaimed.items():
        readers[stamp(path)], previews[stamp(path)] = partial(_refuse, problem), Preview(size=int)
    steps = [command.rate, command.stride] if command.rate or command.stride > 1 else []
    identity = [str(folder.absolute()), command.frame_size, space.names, space.units, has_split, *steps]
    origin = {"folder": digest(str(folder.absolute())), "form": [command.frame_size, *steps]}
    details = {"action_space": space.declaration(), "imported": origin}
    supersedes = partial(_is_earlier_import, origin)
    return Source(
        "imported", identity, readers, details, command.skip_bad, previews, spooled=True, supersedes=supersedes
    )


def _is_earlier_import(origin: dict[str, Any], header: dict[str, Any]) -> bool:
    """A finished store keeps its size and rate, since one at another is likelier meant to stand beside it."""
    earlier = header["details"].get("imported", {})
    return earlier == origin if header["complete"] else earlier.get("folder") == origin["folder"]


def import_notes(store: EpisodeStore) -> list[str]:
    """What was assumed or left out, with each remark once."""
    clips: dict[str, list[str]] = {}
    for entry in store.index:
        for note in entry.get("notes", []):
            clips.setdefault(note, []).append(recording_of(entry))
    lines = [
        f"Note on {names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {note}" for note, names in clips.items()
    ]
    rest = f"{len(lines) - MOST_NOTES} more notes are in {store.folder / INDEX}."
    return lines[:MOST_NOTES] + [rest] * (len(lines) > MOST_NOTES)


def import_folder(folder: Path, command: ImportCommand) -> None:
    out = store_folder(command.out)
    try:
        write_new_store(out, _source(folder, out, command), "Importing")
    except WrongConventionError as error:
        raise UserError(f"{error} If only this clip is wrong, move it away.") from error
    store = EpisodeStore(out)
    for line in [*import_notes(store), *(f"Skipped: {problem}" for problem in store.skipped)]:
        say(line)
    say(
        f"Imported {len(store)} episodes, {store.lengths.sum():,} frames of {size_text(store.frame_size)}, "
        f"{'without' if store.poses(0) is None else 'with'} poses; skipped {len(store.skipped)}. "
        f"Check them with: stabletrain inspect {command.out}"
    )
