"""The `eval` section: which loops a model is scored on, and with what."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stabletrain.config.fields import (
    Count,
    Fact,
    Location,
    Names,
    OneOrMore,
    OpenSection,
    Section,
    Share,
    Switch,
    Text,
    Whole,
    one_of,
)
from stabletrain.utils.errors import UserError

MAX_STEPS = 20_000  # of one loop, there and back
DISTANCE_NAMES = ["lpips", "dino", "mse", "met3r", "aligned_dino"]  # `register_distance` adds to them
Steps = Annotated[list[Names], Field(min_length=1)]


class LpipsSettings(Section):
    net: Literal["alex", "vgg", "squeeze"] = "alex"
    """The backbone. Values from different backbones do not compare."""
    weights: Annotated[Text | None, Location("distances")] = None
    """A local file of torchvision's weights for it (.pth or .safetensors). Unset: download them."""


class DinoSettings(Section):
    model: Annotated[Text, Location("distances")] = "facebook/dinov2-small"
    """A DINOv2 hub name or folder."""
    size: Annotated[int, Field(ge=14, le=1036, multiple_of=14)] = 224
    """The whole frame is resized so that its short side has this many pixels."""


class Met3rSettings(Section):
    backbone: Literal["mast3r", "dust3r"] = "mast3r"
    """MEt3R's source of geometry. Its RAFT variant is not offered, since it reports every pixel as overlapping."""
    size: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] = 256
    """The whole frame is stretched to a square with this side."""


class FvdSettings(Section):
    weights: Annotated[Text | None, Location(), Fact.INCIDENTAL] = None  # only one file is ever accepted
    """A local copy of StyleGAN-V's `i3d_torchscript.pt`. Unset: download it."""
    resize: Literal["stretch", "crop"] = "stretch"
    """To 224×224: stretch, as Diffusion Forcing does, or scale and crop the centre, as LoopNav does."""


class LoopNavSettings(Section):
    benchmark: Annotated[Text | None, Location()] = None
    """The authors' list of clips, `minecraft.json`. Unset: the whole test split."""
    context: Count | None = None
    """Real frames that the model is given. Unset: the whole way out. Most published baselines had 32."""
    swapped_colours: bool = False
    """As one of the authors' baselines: ABA and ABCA are given in BGR, and TURN's output has red and blue swapped."""
    segmenter: Literal["sam3", "ade20k", "taught", "masks"] = "sam3"
    """For SGCS: SAM 3, an ungated ADE20K model, DINOv2 fitted to `true_masks`, or ready-made masks."""
    model: Annotated[Text | None, Location()] = None
    """Another hub name or folder for `sam3` or `ade20k`."""
    true_masks: Annotated[Text | None, Location()] = None
    """A folder with masks of the true clips. Unset: `masks` in `data.path`."""
    masks: Annotated[Text | None, Location()] = None
    """A folder with masks of the videos that `stabletrain score` is given."""


class ReplaySettings(Section):
    drift: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 256
    """Steps of the long runs, in which KID measures drift. 0 leaves them out."""
    drift_episodes: Annotated[int, Field(ge=3, le=1024)] = 16
    """Long runs, from the first of the starts."""
    marked: bool = False
    """Start at each clip's mark, as `eval.protocol=mind` does. `eval.episodes`, `context` and `length` are limits."""

    @model_validator(mode="after")
    def _marked_clips_end(self) -> Self:
        if self.marked and self.drift:
            raise ValueError("marked clips have no long runs; set drift=0, or use eval.protocol=mind")
        return self


class RevisitSettings(Section):
    window: Count = 4
    """The last view must face away from so many of the newest real frames: the usual context."""
    tracking_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 500
    """For data without poses, the steps in which depth is learned from the held-out episodes, to track them by."""


class VideoSettings(Section):
    panel: Literal["left", "right", "top", "bottom", "middle", "whole"] | None = None
    """Where the generated frames are, in videos that show the truth beside them. Unset: such videos are refused."""
    real_frames: Count | None = None
    """Real frames that each video begins with. Unset: one, and videos that repeat more of `--truth` are refused."""


class LoopSettings(Section):
    name: Annotated[Text | None, Fact.INCIDENTAL] = None
    """What reports call this loop."""
    out: Literal["repeat", "recorded"] | Steps = "repeat"
    """The way out: `eval.action` N times, the N actions recorded after each start, or the first N of a list."""
    back: Literal["inverse", "onward"] | Steps = "inverse"
    """The way back: the inverses in reverse order, the same actions again (for a circle), or a list."""
    half_step: Names | None = None
    """An action half the size of a step back. It begins and ends the way back, which then repeats no view."""
    rest: Whole = 0
    """Idle steps after each way, for a player with momentum to stop."""
    room: bool = False
    """Use only starts from which the loop closes in the simulator, if the data has one."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.half_step and (self.out, self.back) != ("repeat", "inverse"):
            raise ValueError("half_step needs out: repeat and back: inverse")
        if isinstance(self.back, list) and self.out == "recorded":
            raise ValueError("one listed way back cannot undo every recorded way out; use back: inverse")
        return self


class ProtocolFile(LoopSettings):
    """What `eval.protocol` names: `eval.loop`, with the other keys of `eval` that are named here."""

    replay: Annotated[ReplaySettings | None, Switch] = None
    revisit: Annotated[RevisitSettings | None, Switch] = None
    context: Count | None = None
    episodes: Count | None = None
    action: Names | None = None
    length: Annotated[list[Count], OneOrMore] | None = None


class EvalSettings(OpenSection):
    every: Whole = 500
    """Steps between scores, beside the first and the last step. 0 turns scoring off."""
    episodes: Annotated[int, Field(ge=1, le=100_000)] = 64
    """Loops. Several may start in one recorded episode."""
    length: Annotated[list[Count], OneOrMore] = Field(default=[16], min_length=1)
    """N, the steps out. A list gives a curve against N, and its first value is the headline."""
    action: Names | None = None
    """The names that make up the outward action. Unset: the action space's `loop`."""
    loop: LoopSettings = LoopSettings()
    """`eval.protocol=NAME` or `FILE` fills this section, with `eval.action` and `eval.length`."""
    replay: Annotated[ReplaySettings | None, Switch] = None
    """Score recorded play in place of loops, over `eval.length` steps. `eval.protocol=replay` turns it on."""
    revisit: Annotated[RevisitSettings | None, Switch] = None
    """Score the last frame of recorded play that comes back to an old view. `eval.protocol=revisit` turns it on."""
    distances: Annotated[list[Annotated[Text, one_of(DISTANCE_NAMES)]], OneOrMore] = Field(
        default=["lpips", "dino", "mse"], min_length=1
    )
    """Each gives one score: `lpips`, `dino`, `mse`, `met3r`, `aligned_dino` or a plug-in. The first picks the best."""
    context: Annotated[int, Field(ge=1, le=10_000)] = 32
    """Real frames given at each start, the same for every model."""
    resolution: Literal["auto", "dynamics", "upsampled"] = "auto"
    """The picture scored. `auto` is the upsampled one if the checkpoint has an upsampler."""
    seed: Whole = 0
    """Fixes the starts and the sampler's noise. It is apart from `seed`, so that repeated runs compare."""
    batch_size: Annotated[Count, Fact.INCIDENTAL] = 16
    """Loops generated at a time."""
    precision: Literal["float32", "bf16"] = "float32"
    """The network's arithmetic in rollouts, whatever the device. Scores compare only at one precision."""
    graphs: Annotated[bool | Literal["auto"], Fact.INCIDENTAL] = "auto"
    """On a GPU, replay rollouts as CUDA graphs, each checked against the plain call. `auto`: for DIAMOND."""
    validation_episodes: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Loops behind each point of the curve in training. Unset: `eval.episodes`."""
    lpips: LpipsSettings = LpipsSettings()
    dino: DinoSettings = DinoSettings()
    met3r: Met3rSettings = Met3rSettings()
    min_overlap: Share = 0.25
    """`met3r` and `aligned_dino` are undefined for two views that share less than this."""
    fvd: Annotated[FvdSettings | None, Switch] = None
    """Fréchet video distance, from held-out clips of the loop's length."""
    loopnav: Annotated[LoopNavSettings | None, Switch] = None
    """Also score the finished model by LoopNav's protocol."""
    videos: VideoSettings = VideoSettings()
    """How the videos of `stabletrain score` are laid out."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for name in ("length", "distances"):
            if len(set(getattr(self, name))) < len(getattr(self, name)):
                raise ValueError(f"{name} lists a value twice")
        if self.replay and self.revisit:
            raise ValueError("replay and revisit are two protocols; choose one with eval.protocol")
        if self.revisit and self.context <= self.revisit.window:
            raise ValueError("a revisit returns to a frame from before revisit.window, so raise eval.context")
        if (self.replay or self.revisit) and (
            self.fvd
            or self.action
            or len(self.length) > 1
            or self.loop.model_dump(exclude={"name"}, exclude_defaults=True)
        ):
            raise ValueError("this protocol follows the recorded actions: give one length, and no action, loop or fvd")
        out, back = self.loop.out, self.loop.back
        if isinstance(out, list) and max(self.length) > len(out):
            raise ValueError(f"loop.out lists {len(out)} steps, so set eval.length to that or less")
        if back != "inverse" and len(self.length) > 1:
            raise ValueError("this way back closes the loop at one length only, so give eval.length one value")
        if isinstance(out, list) and isinstance(back, list) and self.length != [len(out)]:
            raise ValueError(f"loop.back undoes all of loop.out, so set eval.length={len(out)}")
        if 2 * (max(self.length) + self.loop.rest) > MAX_STEPS or len(back) > MAX_STEPS // 2:
            raise ValueError(f"a loop has at most {MAX_STEPS} steps, so shorten it")
        return self

    def require_fit_for_videos(self) -> None:
        """Refuse a protocol that needs more than ready-made videos hold."""
        if self.revisit:
            raise UserError(
                "A revisit is picked by the recording's poses, and videos have none. Use eval.protocol=replay."
            )
        if self.replay and self.replay.marked:
            raise UserError(
                "Videos have no marked past. Use eval.protocol=replay, or give a model to `stabletrain evaluate`."
            )
