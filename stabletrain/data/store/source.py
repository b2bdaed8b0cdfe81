"""Episodes, and sources of episodes that are yet to be read."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stabletrain.utils.errors import UserError

End = Literal["terminated", "truncated"]
SAMPLED = 256  # episodes behind an estimate of a source's size


def checksum(arrays: Iterable[np.ndarray]) -> int:
    crc = 0
    for array in arrays:
        crc = zlib.crc32(raw_bytes(array), crc)
    return crc


def raw_bytes(array: np.ndarray) -> memoryview:
    """Without copying a mapped video."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def frames_id(frames: np.ndarray) -> str:
    """A hash of the shape and of 16 frames spread evenly, so that a large store need not be read whole for it."""
    chosen = np.arange(16) * (len(frames) - 1) // 15
    return hashlib.sha256(str(frames.shape).encode() + frames[chosen].tobytes()).hexdigest()[:16]


@dataclass
class Episode:
    """One unbroken recording: T frames, and the T-1 actions between them. Action t leads from frame t to the next."""

    name: str
    frames: np.ndarray
    """(T,3,H,W) uint8, RGB."""
    actions: np.ndarray
    """(T-1,) ids or (T-1, A) vectors."""
    poses: np.ndarray | None = None
    """(T, 5): x, y, z, yaw and pitch, or (T, 6) with the roll. Degrees; z is up, yaw grows left and pitch down."""
    held_out: bool | None = None
    """What the source's own split says of this episode, if it has one."""
    full_size: dict[str, str] | None = None
    """Where its reader finds the frames at their full size."""
    split: str | None = None
    """`train`, `validation` or `test`, for a source that has all three."""
    full_frames: np.ndarray | None = None
    """The same frames at a larger size, for an upsampler, where no file of the source holds them."""
    recording: str | None = None
    """The recording that it is a piece of, if that was cut at gaps. Pieces are held out together."""
    notes: list[str] = field(default_factory=list)
    """What its reader assumed or left out."""
    rewards: np.ndarray | None = None
    """(T-1,): what each action earned."""
    end: End | None = None
    """How the game ended it, in Gymnasium's words. None if only the recording stopped."""

    def arrays(self) -> dict[str, np.ndarray]:
        actions = self.actions.astype(np.int64 if self.actions.ndim == 1 else np.float32)
        poses = {} if self.poses is None else {"poses": self.poses.astype(np.float32)}
        full = {} if self.full_frames is None else {"full_frames": self.full_frames}
        rewards = {} if self.rewards is None else {"rewards": self.rewards.astype(np.float32)}
        return {"frames": self.frames, "actions": actions, **poses, **full, **rewards}

    def forms(self) -> dict[str, dict[str, Any]]:
        """The type and the shape of one row, for each of its arrays."""
        return {name: {"dtype": str(array.dtype), "shape": [*array.shape[1:]]} for name, array in self.arrays().items()}

    def entry(self, stamp: str) -> dict[str, Any]:
        """Its line of a store's index."""
        optional = {"split": self.split, "recording": self.recording, "notes": self.notes, "end": self.end}
        return {
            "name": self.name,
            "length": len(self.frames),
            "crc32": checksum(self.arrays().values()),
            "id": frames_id(self.frames),
            "stamp": stamp,
            "held_out": self.held_out,
            "full_size": self.full_size,
            **{key: value for key, value in optional.items() if value},
        }

    def check(self) -> None:
        parts = (("actions", self.actions, 1), ("poses", self.poses, 0), ("rewards", self.rewards, 1))
        for what, rows, lacking in parts:
            if rows is not None and len(rows) != len(self.frames) - lacking:
                raise UserError(
                    f"Episode {self.name} has {len(self.frames)} frames and {len(rows)} {what}"
                    f"{' between them' * lacking}. "
                    "Restore it or move it away."
                )
            if rows is not None and not np.isfinite(rows).all():
                raise UserError(f"Episode {self.name} has {what} that are not finite. Mend it or move it away.")


def require_alike(name: str, forms: dict[str, Any], earlier: dict[str, Any]) -> None:
    if forms != earlier:
        raise UserError(
            f"Episode {name} holds {forms}, but those before it hold {earlier}. Keep one kind of episode in a folder."
        )


def split_facts(split: str | None) -> dict[str, Any]:
    """For an episode in the data's own `train`, `validation` or `test`. None is for data without a split."""
    return {"held_out": split != "train", "split": split} if split else {"held_out": None}


@dataclass
class Preview:
    """What is known of an episode without reading its frames."""

    facts: dict[str, Any] = field(default_factory=dict)
    """Keys of its line in the index: `held_out`, `split` if it has one, and `name` if the path tells it."""
    length: Callable[[], int] | None = None
    """Counts its frames exactly."""
    size: Callable[[], int] | None = None
    """Estimates the bytes that it takes in a store."""


@dataclass
class Source:
    """Episodes that are yet to be read, in a fixed order."""

    kind: str
    identity: Any
    """A JSON value that says where they come from."""
    readers: Mapping[str, Callable[[], Episode | list[Episode]]]
    """By a stamp, which changes whenever that episode would. A recording with gaps gives a list of its pieces."""
    details: dict[str, Any] = field(default_factory=dict)
    skip_bad: bool = False
    previews: Mapping[str, Preview] = field(default_factory=dict)
    """By the same stamps. With these, `evaluate` and `play` read only the episodes that they use."""
    compressed: bool = False
    """Its files are far smaller than their store would be, and quick enough to decode whenever they are needed."""
    file_bytes: int = 0
    """What those files take, if reading them is so slow that a store of that size is better."""
    spooled: bool = False
    """Reading an episode takes as much of the disk again, until it is stored."""
    supersedes: Callable[[dict[str, Any]], bool] | None = None
    """Given the header of a store with another identity, whether this is a later state of the same data."""

    def read_pieces(self, stamp: str, skipped: Callable[[str], None]) -> list[Episode]:
        """Nothing for a bad recording that may be skipped, once `skipped` has been told why."""
        try:
            found = self.readers[stamp]()
            pieces = found if isinstance(found, list) else [found]
            for piece in pieces:
                piece.check()
        except UserError as error:
            if not self.skip_bad:
                raise
            skipped(str(error))
            return []
        return pieces

    def read(self, stamp: str, skipped: Callable[[str], None]) -> Episode | None:
        """The first of `read_pieces`, if there is one."""
        return next(iter(self.read_pieces(stamp, skipped)), None)

    def read_again(self, stamp: str) -> Episode:
        """An episode that is needed, and so cannot be skipped."""
        problems: list[str] = []
        if episode := self.read(stamp, problems.append):
            return episode
        raise UserError(*problems)

    def first(self) -> Episode:
        problems: list[str] = []
        if episode := next(filter(None, (self.read(stamp, problems.append) for stamp in self.readers)), None):
            return episode
        raise UserError(f"None of the {len(problems)} episodes can be read. The first: {problems[0]}")

    def bytes_needed(self, stamps: Sequence[str], example: Episode | None) -> int | None:
        """About how much of the disk these episodes take. None if that cannot be said without an `example` of them."""
        usual = sum(array.nbytes for array in example.arrays().values()) if example else None
        sizes = []
        for stamp in stamps[:: len(stamps) // SAMPLED + 1]:
            preview = self.previews.get(stamp, Preview())
            with suppress(UserError):  # a bad episode is named when its turn comes
                if preview.size:
                    sizes.append(preview.size())
                elif example is None or usual is None:
                    return None
                else:
                    sizes.append(usual * preview.length() // len(example.frames) if preview.length else usual)
        return sum(sizes) * len(stamps) // len(sizes) + self.spooled * max(sizes) if sizes else None
