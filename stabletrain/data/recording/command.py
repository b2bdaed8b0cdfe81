"""`stabletrain record`: which recorder writes what."""

from pathlib import Path

from stabletrain.config.commands import GymRecording, RecordCommand
from stabletrain.data.recording import loopnav_recorder, teco_recorder
from stabletrain.data.recording.doom import Doom
from stabletrain.data.recording.doom_recorder import record_to
from stabletrain.data.recording.gym_recorder import record_environment
from stabletrain.data.store.writing import store_folder
from stabletrain.storage.run_folders import locked, output_folder, read_marker, write_marker
from stabletrain.utils.errors import UserError
from stabletrain.utils.terminal import progress_bar, say


def _record_files(folder: Path, settings: RecordCommand) -> None:
    """Episodes that an interrupted command has finished are kept."""
    own = settings.model_dump(exclude={"out", "arena", "upsampling", "mazes", *GymRecording.model_fields})
    if (marker := read_marker(folder)) and not marker["settings"].items() >= own.items():
        raise UserError(f"out: {folder} holds another recording, and nothing was overwritten. Choose a new folder.")
    loops = settings.format == "loopnav"
    with locked(folder), Doom(settings.map, settings.frame_size, labelled=loops) as doom, progress_bar() as bar:
        write_marker(folder, "record", settings=own)
        for number in bar.track(range(settings.episodes), description="Recording Doom"):
            (loopnav_recorder if loops else teco_recorder).write_episode(doom, settings, number, folder)
        if loops:
            loopnav_recorder.write_splits(settings, folder)
    say(f"Recorded {settings.episodes} episodes. Use them with data.path={folder}")


def record(settings: RecordCommand) -> None:
    idle = {"format", "map", "clearance"} if settings.env else GymRecording.model_fields.keys() - {"env"}
    idle |= {"length", "frame_size", "hold_out", "clearance"} if settings.format == "loopnav" else set()
    idle |= {"arena", "upsampling", "mazes"} if settings.env or settings.format != "store" else set()
    if unused := sorted(idle & settings.model_fields_set):
        raise UserError(f"{', '.join(unused)}: this kind of recording has no use for it. Leave it out.")
    write = record_environment if settings.env else record_to if settings.format == "store" else _record_files
    write(output_folder(settings.out, "record") if write is _record_files else store_folder(settings.out), settings)
