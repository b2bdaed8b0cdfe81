"""ViZDoom as a world with CS:GO's 51 actions and true poses."""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from einops import rearrange

from stabletrain.actions import ActionSpace
from stabletrain.data.masks import Masks, instances
from stabletrain.pixels import shrink

TICS = 3  # per step; the turn is applied on the first
MOUSE_PER_DEGREE = 10
SLIDE_TICS = 40


class Doom:
    """One engine process. Use it as a context manager."""

    def __init__(self, scenario: str, frame_size: list[int], labelled: bool = False) -> None:
        import vizdoom

        self.frame_size = frame_size
        self.space = ActionSpace.named("csgo")
        self._keys = [self.space.names.index(key) for key in "wsad"]
        self._turns = np.array(
            [int(name[8:]) / MOUSE_PER_DEGREE if "mouse_x_" in name else 0 for name in self.space.names]
        )
        game = self._game = vizdoom.DoomGame()
        game.set_doom_scenario_path(str(Path(vizdoom.scenarios_path) / f"{scenario}.wad"))
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_256X144)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_window_visible(False)
        game.set_render_hud(False)
        game.set_render_weapon(False)
        game.set_render_crosshair(False)
        game.set_render_messages(False)
        game.set_render_screen_flashes(False)
        game.set_sectors_info_enabled(True)
        game.set_labels_buffer_enabled(labelled)
        game.set_episode_start_time(10)
        game.add_game_args("+movebob 0")
        buttons = "MOVE_FORWARD MOVE_BACKWARD MOVE_LEFT MOVE_RIGHT TURN_LEFT_RIGHT_DELTA"
        game.set_available_buttons([getattr(vizdoom.Button, name) for name in buttons.split()])
        pose = "POSITION_X POSITION_Y POSITION_Z ANGLE PITCH"
        game.set_available_game_variables([getattr(vizdoom.GameVariable, name) for name in pose.split()])
        self._scratch = tempfile.TemporaryDirectory()
        with chdir(self._scratch.name):  # the engine writes its settings to the working folder
            game.init()

    def __enter__(self) -> "Doom":
        return self

    def __exit__(self, *_: object) -> None:
        self._game.close()
        self._scratch.cleanup()

    def reset(self, seed: int) -> None:
        self.seed = seed
        self._game.set_seed(seed)
        self._game.new_episode()
        self._game.send_game_command("god")
        self._observe()
        self.speed = 0.0  # map units covered by the last step
        lines = [line for sector in self._state.sectors for line in sector.lines if line.is_blocking]
        self._walls = np.array([[[line.x1, line.y1], [line.x2, line.y2]] for line in lines])

    def step(self, action: np.ndarray, look: bool = True) -> bool:
        """Take an action of the `csgo` space. False if that ended the episode, so that no frame follows.

        Without `look` it is ten times as quick, and `frame`, `pose` and `speed` stay as they were.
        """
        keys = action[self._keys].tolist()
        self._game.set_action([*keys, float(action @ self._turns)])
        self._game.advance_action(1, False)
        self._game.set_action([*keys, 0])
        return self._advance(TICS - 1, look)

    def turn(self, degrees: float) -> bool:
        """To the left, with no walking."""
        self._game.set_action([0, 0, 0, 0, -degrees])
        self._game.advance_action(1, False)
        self._game.set_action([0] * 5)
        return self._advance(TICS - 1)

    def stride(self, tics: int = TICS) -> bool:
        """Push forward for so long, and slide to a stop."""
        self._game.set_action([1, 0, 0, 0, 0])
        self._game.advance_action(tics, False)
        self._game.set_action([0] * 5)
        return self._advance(SLIDE_TICS)

    def _advance(self, tics: int, look: bool = True) -> bool:
        self._game.advance_action(tics, look)
        if self._game.is_episode_finished():
            return False
        if look:
            before = self.pose
            self._observe()
            self.speed = float(np.linalg.norm(self.pose[:2] - before[:2]))
        return True

    def _observe(self) -> None:
        self._state = self._game.get_state()
        assert self._state is not None
        self.pose = np.array(self._state.game_variables)
        self.screen = np.array(self._state.screen_buffer)
        self.frame = shrink(rearrange(torch.from_numpy(self.screen), "h w c -> c h w"), self.frame_size).numpy()

    def masks(self) -> Masks:
        """From the engine's labels, which mark walls with 0, and floors and ceilings alike with 1."""
        assert self._state is not None
        labels = np.array(self._state.labels_buffer)
        above = np.arange(len(labels))[:, None] < len(labels) // 2
        surfaces = {"wall": labels == 0, "ceiling": (labels == 1) & above, "floor": (labels == 1) & ~above}
        things = [(label.object_name.lower(), labels == label.value) for label in self._state.labels or []]
        parts = [part for name, pixels in surfaces.items() for part in instances(name, pixels)]
        return parts + [(name, pixels) for name, pixels in things if pixels.any()]

    def room(self, bearing: float) -> float:
        """Map units to the nearest wall, in a narrow fan `bearing` degrees left of the view."""
        angles = np.radians(self.pose[3] + bearing + np.array([[-12], [0], [12]]))
        dx, dy = np.cos(angles), np.sin(angles)
        ox, oy = (self._walls[:, 0] - self.pose[:2]).T
        wx, wy = (self._walls[:, 1] - self._walls[:, 0]).T
        with np.errstate(divide="ignore", invalid="ignore"):  # a ray parallel to a wall misses it
            distance = (ox * wy - oy * wx) / (dx * wy - dy * wx)
            along = (ox * dy - oy * dx) / (dx * wy - dy * wx)
        return float(distance[(distance > 0) & (along >= 0) & (along <= 1)].min(initial=np.inf))
