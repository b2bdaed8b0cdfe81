"""The interface that every backbone implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import ConfigMixin, ModelMixin
from torch import Tensor, nn

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import ModelSettings
from stabletrain.config.training import TrainSettings
from stabletrain.geometry.projection import checked_full_poses
from stabletrain.models.batches import Prediction, Seed, Windows
from stabletrain.models.extension import Extension, Follower, Past
from stabletrain.models.nan_check import checking_once, require_finite
from stabletrain.models.runner import Runner
from stabletrain.utils.devices import send
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import is_enlargement, shrink, size_text, to_float, to_uint8
from stabletrain.utils.randomness import Noise

FORMAT = 1  # of a saved model's config.json
PLUG_INS = "_plug_ins"  # its key for the modules that its parts came from, which are only ever named to the user
TRAINED_ON = "_trained_on"  # its key there; with the underscore, it is no argument of the backbone
Array = Tensor | np.ndarray
Moments = Mapping[str, Mapping[str, Tensor]]  # AdamW's state, by parameter name


def checked_frames(frames: Tensor) -> Tensor:
    """As uint8, in which a NaN would pass for black."""
    require_finite(frames)
    return to_uint8(frames)


class World(ABC):
    """A batch of rollouts in progress."""

    followers: Sequence[Follower] = ()
    """Each is asked to guide every frame, and is then shown it. `steering` does both."""

    @abstractmethod
    def step(self, action: Any) -> Tensor:
        """Take one action per row, as ids (B,) or vectors (B, A). Gives the next frames: (B,3,H,W) uint8."""

    def run(self, actions: Tensor) -> Tensor:
        """The frames (B,k,3,H,W) for k action vectors (B,k,A) that are known in advance."""
        with checking_once():
            return torch.stack([self.step(action) for action in actions.unbind(1)], dim=1)


class WorldModel(ModelMixin, ConfigMixin, ABC):
    """A diffusion world model. Its config holds `frame_size`, `action_space`, `methods` and `format`.

    A backbone must have `context_length`, `predict` and `_start`. It may override the methods that adapt it to the
    user's settings, and have any of `capabilities`. Frames are pixels only on their way in and out, so it is free to
    work on tokens or latents.
    """

    static_shapes: ClassVar[bool] = False
    """Whether its network meets few shapes and reads no value. A GPU then compiles it and replays it by default."""

    def __init__(self) -> None:
        super().__init__()
        self.extensions = nn.ModuleDict()
        self.runner = Runner(self.static_shapes)  # a backbone calls its network through this
        self.other_parts: dict[str, Tensor] = {}  # the checkpoint's other networks, kept for the export
        self.frame_size_is_assumed = False  # it comes from a preset, and no file confirms it

    @property
    def device(self) -> torch.device:
        """Diffusers' own searches every module for offloading hooks, which costs a small model 5% of a frame."""
        return next(self.parameters()).device

    @property
    def frame_size(self) -> tuple[int, int]:
        return tuple(self.config["frame_size"])

    @property
    def action_space(self) -> ActionSpace:
        return self._action_space

    @action_space.setter
    def action_space(self, space: ActionSpace) -> None:
        self._action_space = space
        self.register_to_config(action_space=space.model_dump())

    @property
    def trained_on(self) -> frozenset[str] | None:
        """Marks of the episodes that stabletrain has trained it on, or None if it keeps no such record."""
        stored = self.config.get(TRAINED_ON)
        return None if stored is None else frozenset(stored.split())

    def note_training(self, marks: Iterable[str]) -> None:
        self.register_to_config(**{TRAINED_ON: " ".join(sorted({*marks, *(self.trained_on or ())}))})

    @property
    @abstractmethod
    def context_length(self) -> int:
        """The frames that a prediction is made from."""

    @property
    def upsampling_factor(self) -> int | None:
        """How much `upsample` enlarges frames, or None where the checkpoint has no upsampler."""
        return None

    @property
    def knows_noisy_contexts(self) -> bool:
        """Whether it trains on noised contexts, and can be told their level."""
        return False

    @property
    def latent_channels(self) -> int:
        """Of a frame as the network takes it."""
        return 3

    @property
    def encodes_frames_alone(self) -> bool:
        """Whether `encode` gives a code for each frame, which depends on no other, and so can be cached."""
        return False

    def encode(self, frames: Tensor) -> Tensor | None:
        """The codes of clips (B,T,3,H,W) in [-1, 1], or None from a backbone that takes them as they are."""
        return None

    def pin(self, settings: ModelSettings) -> None:
        """Before training: find what it needs beside its weights, and record that, so that nothing else is taken."""

    def followers(self, past: Past | None, noise: Noise | None = None) -> list[Follower]:
        return [hook.follow(past, noise) for hook in self.hooks() if past and hook.follows]

    def hooks(self) -> Iterator[Extension]:
        return (module for module in self.extensions.values() if isinstance(module, Extension))

    @property
    def chooser(self) -> Extension | None:
        """The method that chooses the context, if there is one."""
        return next((hook for hook in self.hooks() if hook.has("choose_context")), None)

    def chosen(self, seen: int) -> list[int]:
        """Which of `seen` frames are the context."""
        length, chooser = self.context_length, self.chooser
        if seen <= length or chooser is None:
            return list(range(max(0, seen - length), seen))
        places = list(chooser.choose_context(seen, length))
        if len(places) != length or places != sorted(places) or places[0] < 0 or places[-1] != seen - 1:
            raise UserError(
                f"{type(chooser).__name__}.choose_context({seen}, {length}) gave {places}. It must give {length} "
                f"numbers from 0 up, in order, that end on {seen - 1}."
            )
        return places

    def chosen_in(self, windows: Windows, target: int) -> tuple[Tensor, Tensor]:
        """Rows (B,1) and places (B,n) that index the context of the frame at the place `target` of `windows`."""
        counts = [seen + target - windows.known for seen in windows.seen or ()]
        places = torch.tensor([[target - count + place for place in self.chosen(count)] for count in counts])
        return torch.arange(len(counts), device=self.device)[:, None], send(places, self.device)

    def configure(self, settings: ModelSettings) -> None:
        """Lay the user's sampler and noise settings over the checkpoint's."""

    def take_actions(self, space: ActionSpace) -> None:
        """Be steered by `space` from now on, with the weights as they are. By default its size must be the same."""
        if space.size != self.action_space.size:
            self.require_actions()
            raise UserError(
                f"data.actions: {space.name} has {space.size} actions, but the model takes {self.action_space.size}. "
                "Name the action space that it was trained on, or fine-tune onto this one with model.afresh=actions."
            )
        self.action_space = space

    def require_actions(self) -> None:
        """Refuse a model that cannot be steered as it is."""

    def check_training(self, train: TrainSettings) -> None:
        """Refuse settings that this backbone cannot train with."""

    def resize(self, size: Sequence[int]) -> list[str]:
        """Take another frame size, and name the weights that start afresh."""
        self.register_to_config(frame_size=list(size))
        self.frame_size_is_assumed = False
        return []

    def frames_needed(self, count: int) -> int:
        """How many frames a rollout begins from, where `count` real ones are given."""
        return self.context_length

    def hooked_actions(self, embedded: Tensor, windows: Windows) -> Tensor:
        for extension in self.hooks():
            embedded = extension.embed_actions(embedded, windows.actions, windows.inverse)
        return embedded

    def describe(self) -> dict[str, Any]:
        """What decides this model's frames, beside its weights."""
        own = {"context_length": self.context_length, "methods": dict(self.config["methods"])}
        return {"backbone": type(self).__name__, **own}

    @abstractmethod
    def predict(self, windows: Windows, noise: Noise, unroll: bool) -> Prediction:
        """Noise and denoise each target. With `unroll`, a prediction is context for the targets after it."""

    @abstractmethod
    def _start(self, frames: Tensor, actions: Tensor, noise: Noise) -> World:
        """Begin from `frames_needed` frames, or all if a method chooses the context, in [-1, 1] and their actions."""

    def noise(self, seed: Seed, rows: int, purpose: str) -> Noise:
        """One seed gives each row its own draws; a seed per row makes a row independent of its batch."""
        keys = [(int(s), 0) for s in seed] if isinstance(seed, Sequence) else [(seed, r) for r in range(rows)]
        if len(keys) != rows:
            raise UserError(f"Got {len(keys)} seeds for {rows} rows. Give one seed, or one per row.")
        return Noise([(*key, purpose) for key in keys], self.device)

    def encode_actions(self, actions: Any, leading: int) -> Tensor:
        """Vectors on the model's device, for `leading` axes of ids or of vectors. Only ids are read on the host."""
        if isinstance(actions, Tensor) and actions.shape[leading:] == (self.action_space.size,):
            return send(actions.detach().to(torch.float32, copy=True), self.device)
        array = actions.cpu().numpy() if isinstance(actions, Tensor) else np.asarray(actions)
        return send(torch.from_numpy(self.action_space.encode(array, leading)), self.device)

    def step_actions(self, action: Any, rows: int) -> Tensor:
        """What `World.step` was given, as vectors."""
        vectors = self.encode_actions(action, leading=1)
        if len(vectors) != rows:
            raise UserError(f"Got {len(vectors)} actions for {rows} rows. Give one per row.")
        return vectors

    def _fit_frames(self, given: Array) -> Tensor:
        frames = given if isinstance(given, Tensor) else torch.tensor(given)
        if frames.dtype != torch.uint8 or frames.ndim != 5 or frames.shape[2] != 3 or not frames.numel():
            raise UserError(f"Frames must be uint8 (B,T,3,H,W), not {frames.dtype} {tuple(frames.shape)}.")
        size = frames.shape[-2:]
        if is_enlargement(size, self.frame_size):
            return shrink(frames, self.frame_size)
        if self.frame_size_is_assumed:
            return frames
        raise UserError(
            f"Frames of {size_text(size)} do not fit a model of {size_text(self.frame_size)}. "
            "Give that size or a whole multiple of it."
        )

    def start(self, frames: Array, actions: Array, seed: Seed = 0, poses: Array | None = None) -> World:
        """Begin rollouts from T ≥ 1 real `frames` (B,T,3,H,W uint8) and the T-1 `actions` between them.

        Too few frames for the context are made up by repeating the first, with the idle action.
        `poses` tell memory where the real frames were taken; without them it works that out. They are (B,T,5) for x, y,
        z, yaw and pitch, (B,T,6) with the roll, or (B,T,4,4) from a camera that looks along its z, with y down, to a
        world with z up.
        """
        real, vectors = self._fit_frames(frames), self.encode_actions(actions, leading=2)
        rows, count = real.shape[:2]
        if vectors.shape[:2] != (rows, count - 1):
            raise UserError(
                f"{rows} rows of {count} frames need {rows}×{count - 1} actions between them, "
                f"not {size_text(vectors.shape[:2])}."
            )
        index = torch.arange(count - max(self.frames_needed(count), count if self.chooser else 0), count)
        idle = torch.from_numpy(self.action_space.vector()).to(vectors).expand(rows, 1, -1)
        context = to_float(real[:, index.clamp(min=0)].to(self.device))
        between = torch.cat([idle, vectors], dim=1)[:, index[1:].clamp(min=0)]
        world = self._start(context, between, self.noise(seed, rows, "rollout"))
        if any(hook.follows for hook in self.hooks()):
            present = torch.ones(rows, count, dtype=torch.bool, device=self.device)
            past = Past(to_float(real.to(self.device)), present, ~present, self._fit_poses(poses, rows, count), vectors)
            with torch.no_grad():
                world.followers = self.followers(past)
        return world

    def _fit_poses(self, given: Array | None, rows: int, count: int) -> Tensor | None:
        if given is None:
            return None
        poses = (given if isinstance(given, Tensor) else torch.tensor(given)).to(self.device, torch.float32)
        if poses.shape not in [(rows, count, *own) for own in ((5,), (6,), (4, 4))] or not poses.isfinite().all():
            raise UserError(
                f"Poses must be finite, and {(rows, count, 5)}: x, y, z, yaw and pitch for each real frame. A sixth "
                f"number for the roll, or a 4×4 matrix, will also do. These are {tuple(poses.shape)}."
            )
        return checked_full_poses(poses) if poses.ndim == 4 else poses

    def rollout(self, frames: Array, actions: Array, seed: Seed = 0, poses: Array | None = None) -> Tensor:
        """The k frames (B,k,3,H,W uint8) that follow T real `frames`, given all T-1+k `actions`."""
        real, vectors = self._fit_frames(frames), self.encode_actions(actions, leading=2)
        past = real.shape[1] - 1
        world = self.start(real, vectors[:, :past], seed, poses)
        with checking_once():
            drawn = world.run(vectors[:, past:]) if vectors.shape[1] > past else real[:, :0]
        return drawn.to(real.device)
