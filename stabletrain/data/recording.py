"""`stabletrain record`: which recorder writes what."""

from pathlib import Path

from stabletrain.config.schema import RecordCommand
from stabletrain.data import teco_recorder
from stabletrain.data.doom import Doom
from stabletrain.data.recorder import record_to
from stabletrain.errors import UserError
from stabletrain.outputs import check_out, locked, write_marker
from stabletrain.terminal import progress_bar, say


def _record_files(folder: Path, settings: RecordCommand) -> None:
    """Episodes that an interrupted command has finished are kept."""
    own = settings.model_dump(exclude={"out"})
    if (marker := check_out(folder, "record")) and marker["settings"] != own:
        raise UserError(f"out: {folder} holds another recording, and nothing was overwritten. Choose a new folder.")
    with locked(folder), Doom(settings.map, settings.frame_size) as doom, progress_bar() as bar:
        write_marker(folder, "record", settings=own)
        for number in bar.track(range(settings.episodes), description="Recording Doom"):
            teco_recorder.write_episode(doom, settings, number, folder)
    say(f"Recorded {settings.episodes} episodes. Use them with data.path={folder}")


def record(settings: RecordCommand) -> None:
    (record_to if settings.format == "store" else _record_files)(Path(settings.out).expanduser(), settings)
