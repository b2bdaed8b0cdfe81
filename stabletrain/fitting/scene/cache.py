"""A fitted scene and the training episodes' tracked poses, in the cache, so that ranks and runs share that work."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import Timeout

from stabletrain.config.actions import ActionSpace
from stabletrain.data.codes import CodeCache
from stabletrain.data.store import EpisodeStore, Source
from stabletrain.data.store.caching import cached
from stabletrain.fitting.scene import fit_scene
from stabletrain.geometry.scene import Scene
from stabletrain.storage.sealed_files import is_sound, sealing
from stabletrain.utils.devices import CPU, full_precision
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import to_float
from stabletrain.utils.terminal import progress_bar, say
from stabletrain.utils.torch_files import tensors_sha256

VERSION = 4  # raise it when fitting or tracking changes, so that cached results are not reused
FILE = "scene.npz"


def fill_scene(
    scene: Scene,
    store: EpisodeStore,
    episodes: Sequence[int],
    space: ActionSpace,
    steps: int,
    use_poses: bool = False,
    fov: float | None = None,
    device: torch.device = CPU,
) -> None:
    """As `fit_scene`."""

    def write(folder: Path) -> None:
        say(f"Learning depth and motion from the recordings once, in {steps:,} steps.")
        fit_scene(scene, store, episodes, space, steps, use_poses, fov, device)
        folder.mkdir(exist_ok=True)
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in scene.state_dict().items()}
        with sealing(folder / FILE) as file:
            np.savez(file, **arrays)

    def read(folder: Path) -> dict[str, torch.Tensor]:
        if not is_sound(folder / FILE):
            raise UserError(f"{folder / FILE} does not match its checksum.")
        with np.load(folder / FILE) as arrays:
            return {name: torch.from_numpy(array) for name, array in arrays.items()}

    data = [store.fingerprint, store.frame_size, [int(episode) for episode in episodes], space.model_dump()]
    identity = [VERSION, data, scene.size, steps, use_poses, fov]
    scene.load_state_dict(cached(Source("scene", identity, {}), write, read))


class TrackedPoses:
    """Called with an episode and positions in it. An episode is tracked when it is first asked for."""

    def __init__(self, scene: Scene, store: EpisodeStore, space: ActionSpace) -> None:
        self.scene, self.store, self.space = scene, store, space
        self.cache = CodeCache(
            store, {"poses": [VERSION, tensors_sha256(scene.state_dict()), store.fingerprint, space.model_dump()]}
        )

    @full_precision()
    def _track(self, scene: Scene, episode: int) -> np.ndarray:
        device, parts = scene.focal.device, torch.tensor(self.store.frames(episode)).split(64)
        frames = torch.cat([scene.shrunk(to_float(part.to(device))) for part in parts])
        actions = torch.tensor(self.space.encode(self.store.actions(episode)), device=device)
        return scene.locate(frames[None], actions[None])[0].cpu().numpy()

    def fill(self, episodes: Sequence[int], device: torch.device, stop: Callable[[], bool]) -> None:
        """Track `episodes` now, on `device`. Each rank passes over those that another one is at."""
        if self.scene.unit:
            return
        track = partial(self._track, copy.deepcopy(self.scene).to(device))
        with progress_bar(transient=True) as bar:
            for episode in bar.track(episodes, description="Tracking episodes"):
                if stop():
                    return
                with suppress(Timeout):
                    self.cache.ensure(episode, track, wait=False)

    def __call__(self, episode: int, positions: np.ndarray) -> np.ndarray:
        if self.scene.unit:
            given = torch.tensor(np.asarray(self.store.poses(episode))[positions], dtype=torch.float32)
            return self.scene.in_depths(given).numpy()
        self.cache.ensure(episode, partial(self._track, self.scene))
        return self.cache.read(episode, positions)
