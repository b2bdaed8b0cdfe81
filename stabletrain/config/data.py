"""The `data` section: where the episodes are, and how to read them."""

from typing import Annotated, Literal

from pydantic import Field

from stabletrain.config.fields import Fact, Location, Names, OpenSection, Switch, Text
from stabletrain.config.recording import Recording


class DataSettings(OpenSection):
    path: Annotated[Text | None, Location("data")] = None
    """An episode store, or data of DIAMOND, CS:GO, TECO, LoopNav, NWM, LeRobot, Minari, WorldMem or MIND."""
    camera: Text | None = None
    """Which pictures to read, where a data set of LeRobot's or Minari's has several."""
    record: Annotated[Recording | None, Switch] = None
    """Doom to record and cache when `data.path` is unset."""
    actions: Annotated[Text | None, Location("actions", file_only=True)] = None
    """A shipped action space (`csgo`, `atari/Pong`) or a YAML file. Unset: the checkpoint's."""
    test_split: Annotated[Annotated[float, Field(gt=0, lt=1)] | Text | None, Location("data")] = None
    """Held-out episodes: a text file of their names, a share such as 0.1, or `all`. Unset: the data's own split."""
    split_version: Annotated[Literal[1, 2], Fact.INCIDENTAL] = 2  # the data's fingerprint holds the split
    """The rule behind the split. Runs begun by version 0.1 keep 1, which goes by files and may test on very few."""
    action_shift: Annotated[int, Field(ge=-8, le=8)] = 0
    """Step t takes the action recorded so many steps later. `stabletrain inspect` says if that is needed."""
    mirror: Names = Field(default=[])
    """Actions that were recorded as their inverses. `*` stands for any text, as in `mouse_x_*`."""
    stale_actions: bool = False
    """Read LoopNav's actions one step stale, as its authors' DIAMOND did."""
    motion: Literal["poses", "loopnav"] | None = None
    """Take the motion between poses as the actions. `loopnav` takes the mismatched axes that its authors took."""
    central_crop: bool = False
    """Read only the central 4:3 part of LoopNav's frames, as one of its authors' baselines did."""
    in_place: Annotated[bool | None, Fact.INCIDENTAL] = None
    """Decode frames from the data's own files at each use. Unset: for videos that are too large to convert."""
    cache_latents: bool = True
    """For a latent backbone, encode the training frames once, into the cache. Otherwise each step encodes its own."""
    skip_bad: bool = False
    """Leave out and count the episodes that cannot be read, in place of stopping at the first."""
