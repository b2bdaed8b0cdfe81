"""Reading a finished store. No episode is handed out before its checksum has been compared."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.data.store import layout
from stabletrain.data.store.source import End, checksum, frames_id
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import digest
from stabletrain.utils.lfs import require_not_lfs_pointer
from stabletrain.utils.resources import cache_folder
from stabletrain.utils.terminal import progress_bar

SMALL = 1 << 30  # bytes; such a store is checked in about a second


class EpisodeStore:
    """The episodes in a folder that `stabletrain record` or `stabletrain import` wrote, by number.

    It goes on reading the version that it opened, even if the folder is imported into again.
    """

    first_frame = 0
    """Where in the source's episodes ours begin."""
    _in_place = False

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        while True:  # a new version may arrive while the files are being opened
            before = self._version()
            try:
                self._open()
            except UserError:
                if self._version() == before:
                    raise
            else:
                if self._version() == before:
                    return

    def _version(self) -> list[Any]:
        paths = [layout.current(self.folder, layout.HEADER), *sorted((self.folder / layout.NEXT).glob("*"))]
        return [(path, layout.identity(path)) for path in paths]

    def _open(self) -> None:
        folder = self.folder
        self.header = layout.read_header(folder)
        if not self.header["complete"]:
            raise UserError(f"{folder} is an unfinished episode store. Repeat the command that began it.")
        if self.header.get("in_place", False) != self._in_place:
            raise UserError(f"{folder} is only an index of data that is read in place. Give that data's own folder.")
        self.index = layout.read_index(folder)
        self.lengths = np.array([entry["length"] for entry in self.index], dtype=np.int64)
        self._starts = np.concatenate([[0], np.cumsum(self.lengths)])
        self._checked = np.zeros(len(self.index), bool)
        self._files: dict[str, layout.Identity] = {}
        for name, size in layout.array_sizes(self.header, self.index).items():
            path = layout.current(folder, f"{name}.bin")
            if (found := layout.identity(path)) is None or found[1] != size:
                require_not_lfs_pointer(path)
                raise layout.damaged(folder, f"{path} does not match its index")
            self._files[name] = found
        self._maps = self._mapped()

    def _mapped(self) -> dict[str, np.ndarray]:
        forms = self.header["arrays"]
        return {name: layout.map_array(self.folder, name, forms[name], file) for name, file in self._files.items()}

    @cached_property
    def _maps(self) -> dict[str, np.ndarray]:
        return self._mapped()

    def __len__(self) -> int:
        return len(self.index)

    def __getstate__(self) -> dict[str, Any]:
        """Loader processes map the files again, where pickling a map would copy its content."""
        return {key: value for key, value in vars(self).items() if key not in ("_maps", "_recent")}

    @property
    def kind(self) -> str:
        return self.header["kind"]

    @property
    def details(self) -> dict[str, Any]:
        return self.header["details"]

    @property
    def is_simulated(self) -> bool:
        """Whether the engine can go on from its frames."""
        return self.kind == "doom"

    @property
    def skipped(self) -> list[str]:
        return self.header.get("skipped", [])

    @property
    def frame_size(self) -> tuple[int, int]:
        return tuple(self.header["arrays"]["frames"]["shape"][1:])

    @property
    def fingerprint(self) -> str:
        """Names the content, wherever it lies."""
        return digest([[entry["name"], entry["length"], entry["crc32"]] for entry in self.index])

    def episode_id(self, episode: int) -> str:
        """A short name for the episode's pictures. Its name, place, neighbours and actions do not enter."""
        with suppress(KeyError):  # earlier releases stored none
            return self.index[episode]["id"]
        return frames_id(self.frames(episode))

    def _rows(self, name: str, episode: int) -> np.ndarray:
        start, stop = self._starts[episode], self._starts[episode + 1]
        rows = slice(start - episode, stop - episode - 1) if name in layout.PER_STEP else slice(start, stop)
        return self._maps[name][rows]

    def check(self, episode: int) -> None:
        """Refuse an episode that is not as it was written, or cannot be used."""
        if self._checked[episode]:
            return
        entry, arrays = self.index[episode], {name: self._rows(name, episode) for name in self._files}
        what = f"Episode {entry['name']} in {self.folder}"
        if checksum(arrays.values()) != entry.get("stored_crc32", entry["crc32"]):
            raise layout.damaged(self.folder, f"{what} is damaged: it does not match its checksum")
        for name in ("actions", "poses"):
            if name in arrays and not np.isfinite(arrays[name]).all():
                raise UserError(f"{what} has {name} that are not finite. Mend them, and make the store anew.")
        self._checked[episode] = True

    @property
    def is_small(self) -> bool:
        return sum(size for _, size, _ in self._files.values()) <= SMALL

    def check_all(self) -> None:
        """A large store is read for this once: the cache remembers that it passed, until one of its files changes."""
        receipt = None if self.is_small else self._receipt()
        if receipt and receipt.exists():
            self._checked[:] = True
            return
        with progress_bar(transient=True) as bar:
            for episode in bar.track(range(len(self)), description="Checking episodes"):
                self.check(episode)
        if receipt:
            with suppress(OSError):  # with a read-only cache, it is checked every time
                receipt.parent.mkdir(parents=True, exist_ok=True)
                receipt.touch()

    def _receipt(self) -> Path:
        changed = [layout.current(self.folder, f"{name}.bin").stat().st_ctime_ns for name in self._files]
        return cache_folder() / "checked" / digest([self.fingerprint, self._files, changed])

    def array(self, name: str, episode: int) -> np.ndarray:
        """An episode's part of one of the arrays that the header lists."""
        self.check(episode)
        return self._rows(name, episode)

    def frames(self, episode: int) -> np.ndarray:
        return self.array("frames", episode)

    def actions(self, episode: int) -> np.ndarray:
        return self.array("actions", episode)

    def poses(self, episode: int) -> np.ndarray | None:
        return self.array("poses", episode) if "poses" in self.header["arrays"] else None

    def rewards(self, episode: int) -> np.ndarray | None:
        """(T-1,): what each action earned, if that was recorded."""
        return (
            self.array("rewards", episode)[: self.lengths[episode] - 1] if "rewards" in self.header["arrays"] else None
        )

    def end(self, episode: int) -> End | None:
        """`terminated` or `truncated` if the game ended the episode, and None if only the recording stopped."""
        return self.index[episode].get("end")

    def full_frames(self, episode: int) -> np.ndarray | None:
        return self.array("full_frames", episode) if "full_frames" in self.header["arrays"] else None


class DerivedStore(EpisodeStore):
    """Another store's pictures with other actions. No engine can go on from them, since it takes what was pressed."""

    def __init__(self, store: EpisodeStore, *settings: Any) -> None:
        """`settings` are the JSON values that decide the actions."""
        self.store, self._settings = store, settings
        self.folder, self.header, self.index, self.lengths = store.folder, store.header, store.index, store.lengths

    @property
    def is_simulated(self) -> bool:
        return False

    @property
    def fingerprint(self) -> str:
        return digest([self.store.fingerprint, *self._settings])

    def episode_id(self, episode: int) -> str:
        return self.store.episode_id(episode)
