"""The settings of the commands that make data, and of `sweep`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stabletrain.config.fields import Count, Names, OneOrMore, Section, Size, Switch, Text, Whole
from stabletrain.config.recording import Recording

MAX_POINTS = 1000  # of a sweep
Line = Annotated[str, Field(pattern=r"^[^\r\n]+$")]  # a second line in a batch script would be a command


Seconds = Annotated[float, Field(ge=-1e6, le=1e6)]


class PoseConvention(Section):
    pose_angles: Literal["degrees", "radians"] = "degrees"
    """The unit of yaw, pitch and roll."""
    pose_negate: Annotated[list[Literal["yaw", "pitch", "roll"]], OneOrMore] = Field(default=[])
    """The angles that grow the other way: yaw to the right, pitch upwards, or roll anticlockwise."""
    pose_world: list[Literal["x", "y", "z", "-x", "-y", "-z"]] = Field(default=["x", "y", "z"])
    """The world's axes that point ahead at a yaw of 0, to the left of that, and up."""
    pose_camera: Literal["opencv", "opengl", "ros", "unity", "unreal"] = "opencv"
    """Whose axes the camera of a matrix or a quaternion has."""
    pose_inverse: bool = False
    """Matrices and quaternions lead from the world to the camera."""
    pose_quaternion: Literal["xyzw", "wxyz"] = "xyzw"
    """The order of a quaternion whose numbers have no names."""

    @model_validator(mode="after")
    def _three_axes(self) -> Self:
        if sorted(axis[-1] for axis in self.pose_world) != ["x", "y", "z"]:
            raise ValueError("pose_world names each of x, y and z once, as in [x,-z,y]")
        return self


class GymRecording(PoseConvention):
    """What only the recording of a Gymnasium environment takes."""

    env: Text | None = None
    """Record this Gymnasium environment in place of Doom. `module:Name-v0` imports that module first."""
    env_arguments: dict[str, Any] = Field(default={})
    """For `gymnasium.make`."""
    observation: Text | None = None
    """The observation's key that holds the picture, or `render`. Unset: its only picture, or else `render`."""
    names: Names | None = None
    """A name for each action. Unset: the environment's own, or numbers."""
    policy: Text | None = None
    """`module:name` of a function from `observation, env` to an action. Unset: hold actions, and come back."""
    poses: Names | None = None
    """The keys of `info` that hold the camera's pose, or `module:name` of a function from `env, info` to it."""
    check_poses: bool = True
    """Refuse poses that do not fit how the picture moves. Turn it off for poses that are not the camera's."""
    processes: Annotated[int, Field(ge=1, le=256)] = 1
    """Episodes that are played at a time. The recording is the same with any number."""


class RecordCommand(Recording, GymRecording):
    out: Text = "data/doom"
    """The folder to write."""
    format: Literal["store", "teco", "loopnav"] = "store"
    """Doom as an episode store, in the layout of TECO's DMLab, or as LoopNav's loops with masks."""


class ImportCommand(PoseConvention):
    actions: Text
    """The action space: a YAML file, or a shipped one."""
    out: Text = "data/imported"
    """The episode store to write."""
    frame_size: Size | None = None
    """[height, width], to which frames are stretched. Unset: their own."""
    rate: Annotated[float, Field(ge=0.001, le=1000)] | None = None
    """Steps a second. Unset: the video's frames, or the table's rows where those are fewer."""
    stride: Count = 1
    """Make one step of so many. Axes add up over it, and buttons are held."""
    align: Literal["auto", "rows", "time"] = "auto"
    """`rows` pairs row t with frame t whatever their times. `time` goes by times, even with a row for each frame."""
    log_offset: Seconds | None = None
    """Seconds from a timestamped table's first row to its video's first frame. Unset: they must last equally long."""
    poses: Text | None = None
    """Each clip's file of poses, with `*` for the clip's name; or `none`. Unset: `*.poses.csv` and the like."""
    pose_offset: Seconds | None = None
    """Seconds from the first pose in such a file to the first frame. Unset: by their timestamps."""
    check_poses: bool = True
    """Refuse poses that do not fit how the picture moves. Turn it off for poses that are not the camera's."""
    tone_map: bool = False
    """Turn HDR videos into SDR. Without it, they are refused."""
    ignore: Names = Field(default=[])
    """Columns, names inside cells, and tables to leave out. `*` stands for any text."""
    skip_bad: bool = False
    """Leave out and count the episodes that cannot be read, in place of stopping at the first."""

    @model_validator(mode="after")
    def _one_way_to_step(self) -> Self:
        if self.rate and self.stride > 1:
            raise ValueError("rate and stride both set the length of a step; keep one of them")
        for name in ("log_offset", "pose_offset"):
            if getattr(self, name) is not None and self.align == "rows":
                raise ValueError(f"align=rows uses no times, so {name} would do nothing; keep one of them")
        return self


class SlurmSettings(Section):
    partition: Line | None = None
    """Unset: the cluster's default."""
    account: Line | None = None
    """Unset: the user's default."""
    minutes: Annotated[int, Field(ge=10)] = 24 * 60
    """The time limit of each job."""
    cpus_per_device: Count = 8
    """Cores for each of `train.devices`."""
    mem: Line | None = None
    """Memory for each job, such as `64G`. Unset: the cluster's default."""
    requeues: Whole = 20
    """How often a job may run out of time, and go on in the queue."""
    sbatch: dict[Annotated[str, Field(pattern=r"^[a-z][\w-]*$")], Line | int | Literal[True]] = Field(default={})
    """Other options of `sbatch`, such as `constraint` or `qos`."""


class SweepSettings(Section):
    """The `sweep` section of a recipe."""

    variants: dict[str, dict[str, Any]] = Field(default={})
    """Named groups of settings, each trained once per point of the grid."""
    grid: dict[str, Any] = Field(default={})
    """Keys, each with a list of values."""
    base: bool = False
    """Also score the checkpoint as it is, with each way of sampling."""
    pretrain: dict[str, Any] | None = None
    """First train the checkpoint from random weights, with these settings laid over the recipe's."""
    paper: Literal["csgo", "dmlab"] | None = None
    """Which of the paper's values to show beside the table."""
    parallel: Annotated[int, Field(ge=1, le=MAX_POINTS)] | None = None
    """Most points that run at a time. Unset: 1, or with `slurm`, 32."""
    slurm: Annotated[SlurmSettings | None, Switch] = None
    """Submit each point as a SLURM job."""


class SweepRecipe(Section):
    sweep: SweepSettings = SweepSettings()
    minutes: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """With `sweep.pretrain`, the time for all training. The model and the steps are sized to it."""

    @model_validator(mode="after")
    def _timed_here(self) -> Self:
        if (self.minutes is None) != (self.sweep.pretrain is None):
            raise ValueError("minutes and sweep.pretrain go together, as in the recipe new-game; set both or neither")
        if self.minutes and self.sweep.slurm:
            raise ValueError("minutes are measured on this machine, so unset sweep.slurm, and run the command in a job")
        return self
