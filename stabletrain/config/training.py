"""The `train` section: the optimizer, the windows, the devices and the checkpoints."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from stabletrain.config.fields import (
    Count,
    Fact,
    Names,
    NonNegative,
    OneOrMore,
    Positive,
    Scheduled,
    Section,
    Share,
    Switch,
    Whole,
    schedule_values,
)

Auto = Literal["auto"]
Precision = Literal["float32", "bf16-mixed", "fp16-mixed"]


class Speed(NamedTuple):
    """The settings that may be `auto`, with what that means on a CPU."""

    precision: Precision = "float32"
    max_device_batch: int = 16
    checkpoint_activations: bool = False
    compile: bool = False
    workers: int = 0


class Pool(Section):
    streams: Annotated[int, Field(ge=1, le=4096)] = 10
    """Streams for each place in the global batch."""
    max_length: Scheduled = 24.0
    """Most frames that a stream generates before it is replaced; with 1, contexts are real. May be a schedule."""
    sampled: Scheduled = 0.0
    """Share of streams drawn as the sampler's first step draws, for one-step models. May be a schedule."""
    whole_sampler: bool = False
    """Those streams run every step of the sampler, and learn at one of them. This is for models of several steps."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if min(schedule_values(self.max_length)) < 1 or max(schedule_values(self.sampled)) > 1:
            raise ValueError("max_length must be at least 1, and sampled at most 1")
        return self


class Sharpness(Section):
    edges: Scheduled = 4.0
    """Weight of the absolute error in pixels and in their differences. May be a schedule."""
    texture: Scheduled = 7.0
    """Weight of the error in local contrast. May be a schedule."""


class LoraSettings(Section):
    rank: Annotated[int, Field(ge=1, le=1024)] = 8
    """The rank of the change to each layer's weight."""
    alpha: Positive | None = None
    """The change is scaled by alpha / rank. Unset: the rank."""
    layers: Names = Field(default=["*"], min_length=1)
    """Patterns, as in `train.trainable`, for the linear layers and convolutions that get adapters."""


class TrainSettings(Section):
    steps: Count = 4000
    """Optimizer steps. Raise it to extend a finished run."""
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 32
    """Windows per optimizer step, over all devices."""
    max_device_batch: Annotated[Count | Auto, Fact.INCIDENTAL] = "auto"
    """Most windows on one device at a time; accumulation makes up the rest. `auto`: what fits a GPU, or else 16."""
    devices: Annotated[Annotated[int, Field(ge=1, le=256)] | None, Fact.INCIDENTAL] = None
    """Processes per node. Unset: what the launcher started, or else 1."""
    strategy: Annotated[Literal["ddp", "fsdp"], Fact.INCIDENTAL] = "ddp"
    """`ddp` keeps the whole model on each device. `fsdp` gives each a share, for transformers too large for one."""
    accelerator: Annotated[Literal["auto", "cpu", "cuda"], Fact.INCIDENTAL] = "auto"
    """`auto` takes CUDA where there is one."""
    precision: Literal[Auto, Precision] = "auto"
    """Training arithmetic. `auto`: bf16-mixed on a GPU that has it, or else float32. A resumed run keeps its own."""
    compile: Annotated[bool | Auto, Fact.INCIDENTAL] = "auto"
    """Compile the network for training, which takes a few minutes. `auto`: for long runs of DIAMOND on a GPU."""
    checkpoint_activations: Annotated[bool | Auto, Fact.INCIDENTAL] = "auto"
    """Compute each block or network call again in the backward pass, to save memory. `auto`: where a GPU needs it."""
    optimizer: Literal["adamw", "muon", "soap"] = "adamw"
    """`muon` updates the U-Net's kernels with Muon and the rest with AdamW. `soap` suits small models."""
    continue_moments: bool = False
    """Start from the AdamW moments in the checkpoint's `state.pt`."""
    continue_critics: bool = False
    """Start from the critic that was trained with the checkpoint, in place of a new one."""
    lr: Positive = 1e-4
    """Learning rate."""
    beta2: Annotated[float, Field(gt=0, lt=1)] = 0.999
    """AdamW's decay of squared gradients."""
    weight_decay: NonNegative = 0.01
    """Decay of linear and convolution weights."""
    warmup_steps: Whole = 100
    """Steps of linear warm-up."""
    decay_share: Share = 0.0
    """The last share of the run, over which the rate falls linearly to 0."""
    gradient_clip: Positive | None = 1.0
    """Largest gradient norm."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Decay of a weight average, which is then what is scored and saved as the model."""
    parts: Annotated[list[Literal["dynamics", "upsampler"]], OneOrMore] = Field(default=["dynamics"], min_length=1)
    """The networks that are trained. The upsampler needs data with full-size frames."""
    trainable: Annotated[Names, Field(min_length=1)] | None = None
    """Train only the weights whose names match these patterns. `methods` stands for the methods' and all new ones."""
    lora: Annotated[LoraSettings | None, Switch] = None
    """Train low-rank adapters in place of the layers' weights. `train.trainable` then defaults to `methods`."""
    targets: Annotated[int, Field(ge=1, le=1024)] = 1
    """Frames predicted per window."""
    contexts: Literal["real", "unroll", "pool"] = "unroll"
    """Real frames only; own outputs within a window, as DIAMOND trains; or own outputs from a pool of streams."""
    pool: Pool = Pool()
    """Used when `train.contexts` is `pool`."""
    padding: Literal["zeros", "repeat"] = "zeros"
    """Before an episode's start: grey frames and zero actions, as upstream, or its first frame, idle."""
    sharpness: Annotated[Sharpness | None, Switch] = None
    """Losses beside upstream's that keep a few-step model from blurring."""
    save_every: Annotated[Count, Fact.INCIDENTAL] = 500
    """Steps between checkpoints."""
    keep: Annotated[int, Field(ge=2), Fact.INCIDENTAL] = 3
    """Checkpoints kept, beside the best model."""
    log_every: Annotated[Count, Fact.INCIDENTAL] = 10
    """Steps between rows of `metrics.jsonl`."""
    workers: Annotated[Annotated[int, Field(ge=0, le=256)] | Auto, Fact.INCIDENTAL] = "auto"
    """Data loader processes per device. `auto`: up to 4 for each GPU, and none on a CPU."""

    @property
    def stated_speed(self) -> dict[str, Any]:
        """Those of the settings of `Speed` that are not `auto`."""
        return {name: value for name in Speed._fields if (value := getattr(self, name)) != "auto"}

    @property
    def speed(self) -> Speed:
        """A run on a GPU replaces each `auto` before it trains."""
        return Speed(**self.stated_speed)

    @property
    def is_partial(self) -> bool:
        """Whether only some weights are trained and stored."""
        return bool(self.trainable or self.lora)

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.contexts == "pool" and "dynamics" not in self.parts:
            raise ValueError("contexts=pool is for the dynamics model; for the upsampler alone, set contexts=unroll")
        if self.continue_moments and self.optimizer != "adamw":
            raise ValueError("continue_moments needs train.optimizer=adamw")
        return self

    @model_validator(mode="after")
    def _shardable(self) -> Self:
        obstacles = {
            f"optimizer={self.optimizer} needs whole weight matrices, so use adamw": self.optimizer != "adamw",
            "precision=fp16-mixed cannot scale sharded gradients, so use bf16-mixed": self.precision == "fp16-mixed",
            "compile cannot cross the exchanges between blocks, so turn it off": self.compile is True,
            "continue_moments takes whole moments, so turn it off": self.continue_moments,
        }
        if self.strategy == "fsdp" and any(obstacles.values()):
            raise ValueError("with strategy=fsdp, " + "; ".join(text for text, found in obstacles.items() if found))
        return self
