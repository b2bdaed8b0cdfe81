"""The settings of a Doom recording."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stabletrain.config.fields import Section, Size, Switch, Whole


class Arena(Section):
    hud: bool = True
    """Draw health, ammunition, a weapon and a crosshair over the view."""
    loose_mouse: bool = True
    """A turn falls anywhere within its mouse bin, so that actions do not fix the pose."""
    look: bool = True
    """The player looks up and down."""
    creatures: Annotated[int, Field(ge=0, le=32)] = 5
    """Creatures that walk about."""
    restless: bool = True
    """The player bumps into walls, glances aside and back, and is seldom at rest."""


class Recording(Section):
    map: Literal["my_way_home", "health_gathering_supreme"] = "my_way_home"
    """The ViZDoom scenario."""
    mazes: bool = False
    """A new maze for every episode, in place of `map`. It turns `arena` on, with two creatures."""
    episodes: Annotated[int, Field(ge=1, le=1_000_000)] = 200
    """Episodes to record."""
    length: Annotated[int, Field(ge=2, le=10_000)] = 200
    """Frames per episode."""
    frame_size: Size = Field(default=[30, 56])
    """[height, width]."""
    seed: Whole = 1
    """Fixes the starts and the player's choices. The bundled model was trained on seed 0."""
    hold_out: Annotated[int, Field(ge=2)] = 5
    """One episode in this many is held out."""
    clearance: Annotated[int, Field(ge=0, le=200)] = 68
    """Map units that the player's walks leave to the wall ahead. At 16 the player touches it."""
    arena: Annotated[Arena | None, Switch] = None
    """What a real game has and the bare world lacks. `true` turns every part on."""
    upsampling: Annotated[int, Field(ge=1, le=8)] = 1
    """Above 1, each frame is also stored so many times as large, for an upsampler."""

    @model_validator(mode="after")
    def _mazes_are_furnished(self) -> Self:
        if self.mazes and self.map != "my_way_home":
            raise ValueError("mazes take the place of map; keep one of them")
        if self.mazes and "arena" not in self.model_fields_set:
            self.arena = Arena(creatures=2)
        return self
