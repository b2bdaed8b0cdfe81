"""Any object with `rollout`, dressed so that the evaluator can score it."""

import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stabletrain.config.actions import ActionSpace
from stabletrain.utils.errors import UserError


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


class ForeignModel:
    """`rollout(frames, actions)` gets `seed` and `poses` if it names them, and ids if the actions are discrete.

    It is called on one loop at a time, with the global generators seeded and then restored. So its scores do not
    depend on batching, and it leaves a training run's random numbers alone.
    """

    upsampling_factor = None

    def __init__(self, inner: Any, space: ActionSpace, frame_size: Sequence[int]) -> None:
        if not callable(getattr(inner, "rollout", None)):
            raise UserError(f"{type(inner).__name__} cannot be scored: it needs a method rollout(frames, actions).")
        self.inner, self.action_space, self.frame_size = inner, space, tuple(frame_size)
        self.module = inner if isinstance(inner, nn.Module) else nn.Module()
        self._declared = getattr(inner, "context_length", None)
        self.context_length: int = self._declared or 1
        self._takes = inspect.signature(inner.rollout).parameters

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0)).device

    def state_dict(self) -> dict[str, Tensor]:
        return {key: value for key, value in self.module.state_dict().items() if isinstance(value, Tensor)}

    def describe(self) -> dict[str, Any]:
        context = {"context_length": self._declared} if self._declared else {}
        return {"backbone": f"{type(self.inner).__module__}.{type(self.inner).__qualname__}", **context}

    def _one(self, frames: Tensor, actions: Tensor, optional: dict[str, Any]) -> Tensor:
        with _seeded(optional["seed"], self.device):
            named = {name: value for name, value in optional.items() if name in self._takes}
            new = torch.as_tensor(self.inner.rollout(frames.to(self.device), actions.to(self.device), **named))
        wanted = (1, actions.shape[1] - frames.shape[1] + 1, 3, *self.frame_size)
        if new.dtype != torch.uint8 or new.shape != wanted:
            raise UserError(
                f"{type(self.inner).__name__}.rollout gave {new.dtype} {tuple(new.shape)}. It must give only the new "
                f"frames, as uint8 {wanted}."
            )
        return new.cpu()

    def rollout(
        self, frames: Tensor, actions: np.ndarray, seed: Sequence[int], poses: np.ndarray | None = None
    ) -> Tensor:
        given = torch.from_numpy(actions.argmax(axis=-1) if self.action_space.kind == "discrete" else actions)
        rows = []
        for row, own in enumerate(seed):
            where = None if poses is None else torch.tensor(poses[row : row + 1], device=self.device)
            rows.append(self._one(frames[row : row + 1].clone(), given[row : row + 1], {"seed": own, "poses": where}))
        return torch.cat(rows)
