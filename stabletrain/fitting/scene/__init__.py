"""Learning a `Scene` from recordings: the lens from turns, then depth from walks, and then how actions move."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.data.store import EpisodeStore
from stabletrain.fitting.camera import EPISODES, fit_camera, opposites_basis
from stabletrain.fitting.overlay import overlay_of
from stabletrain.fitting.scene.depth import learn_depth
from stabletrain.fitting.scene.lens import refine_lens
from stabletrain.fitting.scene.motion import fit_motion
from stabletrain.fitting.scene.recordings import Recordings
from stabletrain.geometry.camera import Camera
from stabletrain.geometry.scene import SCREEN, Scene
from stabletrain.utils.devices import CPU
from stabletrain.utils.randomness import generator

FIRST_UNREST = (0.03, 0.03, 0.005, 0.1, 0.1, 0.1)  # allowed until the true one is known
FIRST_MOMENTUM = 0.5


def _begin_from(scene: Scene, camera: Camera, overlay: Tensor | None) -> None:
    """The camera's fit knows neither depth nor, without poses, momentum. It takes a shear for a move up or down."""
    steps = F.pad(camera.steps, (0, 1)) / torch.cat([camera.depth.expand(3), torch.ones(3)])
    shears = not camera.knows_poses and not (steps[:, 4].abs() > steps[:, 3].abs()).any()
    if shears:
        steps[:, 4], steps[:, 2] = -steps[:, 2].atan().rad2deg(), 0
    if not camera.knows_poses:
        steps[:, :3] *= 1 - FIRST_MOMENTUM
    scene.steps, scene.focal, scene.unrest = steps, camera.focal.clone(), torch.tensor(FIRST_UNREST)
    scene.shear, scene.unit = torch.tensor(float(shears)), camera.depth * camera.knows_poses
    scene.momentum = torch.tensor([camera.momentum if camera.knows_poses else FIRST_MOMENTUM, 0.0])
    fixed = torch.zeros(SCREEN) if overlay is None else overlay.float()
    scene.overlay = F.interpolate(fixed[None, None], SCREEN, mode="nearest-exact")[0, 0] > 0


def fit_scene(
    scene: Scene,
    store: EpisodeStore,
    episodes: Sequence[int],
    space: ActionSpace,
    steps: int,
    use_poses: bool = False,
    fov: float | None = None,
    device: torch.device = CPU,
) -> None:
    """Fill `scene`, which is on the CPU, in so many `steps` of gradient descent. No run's seed has a part in it.

    Depth, which takes most of the time, is learned on `device`.
    """
    chosen = [int(e) for e in generator("scene").permutation(episodes) if store.lengths[e] > 1][:EPISODES]
    camera, basis = Camera(space.size), opposites_basis(space)
    fit_camera(camera, store, chosen, space, use_poses, fov)
    _begin_from(scene, camera, overlay_of(store, chosen))
    recordings = Recordings(scene, store, chosen, space)
    if fov is None and scene.between_bars == 1:  # between bars, it has fewer pixels than the first fit had
        refine_lens(scene, recordings)
    with torch.enable_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        learn_depth(scene, recordings, basis, steps, device)
        fit_motion(scene, recordings, basis, steps)
