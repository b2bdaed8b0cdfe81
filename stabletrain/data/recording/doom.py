"""ViZDoom as a world with CS:GO's 51 actions and true poses."""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from einops import rearrange

from stabletrain.config.actions import ActionSpace
from stabletrain.config.recording import Arena
from stabletrain.data.formats.masks import Masks, instances
from stabletrain.utils.pixels import shrink
from stabletrain.utils.randomness import generator

TICS = 3  # per step; the turn is applied on the first
MOUSE_PER_DEGREE = 10
SLIDE_TICS = 40
SETTLING_TICS = 40  # for the weapon to come up
BARE = Arena(hud=False, loose_mouse=False, look=False, creatures=0, restless=False)
DEPTH_STEP, DEPTH_OFFSET = 7.3, 5  # map units in a level of the depth buffer, and at level 0; fitted to true walls
CREATURE = "Wanderer"
# In the engine's own language: a harmless zombie that appears far from the player, and then strolls.
_CREATURE_DEFINITION = f"""
actor {CREATURE} : ZombieMan {{
  var int user_steps;
  Speed 6
  ActiveSound ""
  States {{
  Spawn:
    POSS A 0
  Scatter:
    POSS AAAAAAAAAA 0 A_Wander
    POSS A 0 A_SetUserVar("user_steps", user_steps + 1)
    POSS A 0 A_JumpIf(user_steps < 400, "Scatter")
  See:
    POSS AABBCCDD 4 A_Wander
    Loop
  }}
}}
"""


def mouse_bins(space: ActionSpace, axis: str) -> np.ndarray:
    """(3,A), in degrees: each action's turn about `axis`, then the least and the most that its bin stands for."""
    prefix = f"mouse_{axis}_"
    exact = np.array([int(name.removeprefix(prefix)) if prefix in name else 0 for name in space.names])
    values = np.unique(exact)
    edges, place = np.r_[values[0], (values[:-1] + values[1:]) / 2, values[-1]], np.searchsorted(values, exact)
    return np.stack([exact, edges[place], edges[place + 1]]) * (exact != 0) / MOUSE_PER_DEGREE


class Doom:
    """One engine process. Use it as a context manager."""

    def __init__(
        self, scenario: str, frame_size: list[int], labelled: bool = False, arena: Arena | None = None
    ) -> None:
        """With `labelled`, the engine also draws what `masks`, `depth` and `creatures` need."""
        import vizdoom

        self.frame_size, self.arena = frame_size, arena or BARE
        self.space = ActionSpace.named("csgo")
        self._keys = [self.space.names.index(key) for key in "wsad"]
        self._mouse = np.stack([mouse_bins(self.space, "x"), mouse_bins(self.space, "y") * -self.arena.look])
        self._scratch = tempfile.TemporaryDirectory()
        game = self._game = vizdoom.DoomGame()
        game.set_doom_scenario_path(str(Path(vizdoom.scenarios_path) / f"{scenario}.wad"))
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_256X144)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_window_visible(False)
        game.set_render_hud(self.arena.hud)
        game.set_render_minimal_hud(self.arena.hud)  # the status bar would crop the view
        game.set_render_weapon(self.arena.hud)
        game.set_render_crosshair(self.arena.hud)
        game.set_render_messages(False)
        game.set_render_screen_flashes(False)
        game.set_sectors_info_enabled(True)
        game.set_labels_buffer_enabled(labelled)
        game.set_depth_buffer_enabled(labelled)
        game.set_episode_start_time(10)
        game.add_game_args("+movebob 0")
        if self.arena != BARE:
            (definition := Path(self._scratch.name) / "DECORATE.txt").write_text(_CREATURE_DEFINITION)
            game.add_game_args(f"+sv_cheats 1 +freelook 1 -file {definition.name}")
        buttons = "MOVE_FORWARD MOVE_BACKWARD MOVE_LEFT MOVE_RIGHT TURN_LEFT_RIGHT_DELTA LOOK_UP_DOWN_DELTA"
        game.set_available_buttons([getattr(vizdoom.Button, name) for name in buttons.split()])
        pose = "POSITION_X POSITION_Y POSITION_Z ANGLE PITCH"
        game.set_available_game_variables([getattr(vizdoom.GameVariable, name) for name in pose.split()])
        self._map: bytes | None = None

    def enter(self, wad: bytes) -> None:
        """Play in the first map of this WAD from the next `reset` on. The engine starts again if that is another."""
        if wad != self._map:
            self._game.close()
            (file := Path(self._scratch.name) / "map.wad").write_bytes(wad)
            self._game.set_doom_scenario_path(str(file))
            self._map = wad

    def __enter__(self) -> "Doom":
        return self

    def __exit__(self, *_: object) -> None:
        self._game.close()
        self._scratch.cleanup()

    def reset(self, seed: int) -> None:
        if not self._game.is_running():
            with chdir(self._scratch.name):  # the engine writes its settings to the working folder
                self._game.init()
        self.seed, self._steps = seed, 0
        self._game.set_seed(seed)
        self._game.new_episode()
        self._game.send_game_command("god")
        if self.arena.hud or self.arena.creatures:
            self._furnish()
        self._observe()
        self.speed = 0.0  # map units covered by the last step
        lines = [line for sector in self._state.sectors for line in sector.lines if line.is_blocking]
        self._walls = np.array([[[line.x1, line.y1], [line.x2, line.y2]] for line in lines])

    def _furnish(self) -> None:
        commands = ["give Shotgun", "use Shotgun"] * self.arena.hud + [f"summon {CREATURE}"] * self.arena.creatures
        self._game.set_action([0] * 6)
        for command in commands:  # one at a time, so that each creature has left before the next appears
            self._game.send_game_command(command)
            self._game.advance_action(2, False)
        self._game.advance_action(SETTLING_TICS)

    def _turns(self, action: np.ndarray, exact: bool) -> list[float]:
        """Degrees to the right and up. Where a loose mouse falls depends on the seed and the step alone."""
        middle, least, most = (self._mouse @ action).T
        if exact or not self.arena.loose_mouse:
            return middle.tolist()
        return (least + (most - least) * generator(self.seed, "mouse", self._steps).random(2)).tolist()

    def step(self, action: np.ndarray, look: bool = True, exact: bool = False) -> bool:
        """Take an action of the `csgo` space. False if that ended the episode, so that no frame follows.

        Without `look` it is ten times as quick, and `frame`, `pose` and `speed` stay as they were. With `exact`,
        a loose mouse turns by its bin's own value.
        """
        keys = action[self._keys].tolist()
        self._game.set_action([*keys, *self._turns(action, exact)])
        self._game.advance_action(1, False)
        self._game.set_action([*keys, 0, 0])
        self._steps += 1
        return self._advance(TICS - 1, look)

    def turn(self, degrees: float) -> bool:
        """To the left, with no walking."""
        self._game.set_action([0, 0, 0, 0, -degrees, 0])
        self._game.advance_action(1, False)
        self._game.set_action([0] * 6)
        return self._advance(TICS - 1)

    def stride(self, tics: int = TICS) -> bool:
        """Push forward for so long, and slide to a stop."""
        self._game.set_action([1, 0, 0, 0, 0, 0])
        self._game.advance_action(tics, False)
        self._game.set_action([0] * 6)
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
        self.frame = self.picture()

    def picture(self, factor: int = 1) -> np.ndarray:
        """The view, (3,H,W), at `factor` times the frame size."""
        screen = rearrange(torch.from_numpy(self.screen), "h w c -> c h w")
        return shrink(screen, [side * factor for side in self.frame_size]).numpy()

    def masks(self) -> Masks:
        """From the engine's labels, which mark walls with 0, and floors and ceilings alike with 1."""
        assert self._state is not None
        labels = np.array(self._state.labels_buffer)
        above = np.arange(len(labels))[:, None] < len(labels) // 2
        surfaces = {"wall": labels == 0, "ceiling": (labels == 1) & above, "floor": (labels == 1) & ~above}
        things = [(label.object_name.lower(), labels == label.value) for label in self._state.labels or []]
        parts = [part for name, pixels in surfaces.items() for part in instances(name, pixels)]
        return parts + [(name, pixels) for name, pixels in things if pixels.any()]

    def _at_frame_size(self, buffer: np.ndarray) -> np.ndarray:
        rows, columns = (
            ((np.arange(n) + 0.5) * own / n).astype(int) for n, own in zip(self.frame_size, buffer.shape, strict=True)
        )
        return buffer[rows][:, columns]

    def depth(self) -> np.ndarray:
        """(H,W): map units along the view, at each pixel's centre."""
        assert self._state is not None
        return self._at_frame_size(np.array(self._state.depth_buffer)) * DEPTH_STEP + DEPTH_OFFSET

    def creatures(self) -> np.ndarray:
        """(H,W) bool: the pixels that a creature touches."""
        assert self._state is not None
        values = [label.value for label in self._state.labels or [] if label.object_name == CREATURE]
        covered = torch.from_numpy(np.isin(np.array(self._state.labels_buffer), values))[None].float()
        return torch.nn.functional.adaptive_max_pool2d(covered, tuple(self.frame_size))[0].numpy() > 0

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
