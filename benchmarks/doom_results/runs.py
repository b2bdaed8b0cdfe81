"""The runs behind docs/results.md, and what each is scored on."""

from work import Course, Run, Scoring

from stabletrain.config.methods import MethodSettings
from stabletrain.methods import set_methods
from stabletrain.models.base import WorldModel

# No model trains on these mazes, and no setting was chosen in them.
SCORED = ("data.record.seed=2", "data.record.episodes=200", "data.record.length=150", "data.test_split=all")


def _course(name: str, *words: str) -> Course:
    usual = ("eval.episodes=64", "eval.distances=lpips", "eval.resolution=dynamics")
    return Course(name, "mazes/control", (*SCORED, *usual, *words))


TURN = _course("turn", "eval.protocol=turn")
TURN_8 = _course("turn-8", "eval.protocol=turn", "eval.length=8")
REVISIT = _course("revisit", "eval.protocol=revisit")
LONG = _course("long", "eval.protocol=replay", "eval.episodes=16", "eval.length=4")  # for its long runs
UPSAMPLED = _course("upsampled", "eval.protocol=turn", "eval.context=4", "eval.resolution=upsampled")
THERE_AND_BACK = _course("there-and-back", "eval.protocol=forward-back", "eval.length=8")

CONTROL, MEMORY = ("mazes/control",), ("mazes/memory",)
NOISED = "Noised contexts"
METHODS = {
    "Base": (),
    "Control": CONTROL,
    "No drift": (*CONTROL, "methods.drift=false", "train.continue_critics=false"),
    "LCL": (*CONTROL, "methods.long_context.length=16"),
    "DA": (*CONTROL, "methods.reverse_augmentation=true"),
    "IRP": (*CONTROL, "methods.inverse_prediction=true"),
    "Error recycling": (*CONTROL, "methods.error_recycling=true"),
    "Anchor frame": (*CONTROL, "methods.anchor_frame=true"),
    NOISED: (*CONTROL, "model.noise.context=true", "model.sampler.s_cond=0.03"),
    "Memory": MEMORY,
    "Quickstart": ("quickstart",),
}
REFINED, SEEDED, SEEDS = ("Control", "LCL", "IRP"), ("Control", "Memory"), (1, 2)
WALKING = ("Base", "Control", "Memory", "Quickstart")


def refined(model: WorldModel) -> None:
    set_methods(model, MethodSettings(**model.config["methods"] | {"refinement": True}))


def guided(model: WorldModel) -> None:
    set_methods(model, MethodSettings(**model.config["methods"] | {"history_guidance": True}))


def _scorings(name: str) -> list[Scoring]:
    """The noised contexts are scored with history guidance too."""
    changes = (None, guided) if name == NOISED else (None,)
    scorings = [Scoring(course, own, name == "Base") for own in changes for course in (TURN, REVISIT, LONG)]
    if name in REFINED:
        scorings += [Scoring(TURN, refined), Scoring(TURN_8), Scoring(TURN_8, refined)]
    if name in SEEDED:
        scorings += [Scoring(THERE_AND_BACK, references=name == "Control")]
    return scorings + [Scoring(UPSAMPLED, references=True)] * (name == "Quickstart")


def runs() -> list[Run]:
    """The longest come first."""
    seeded = {f"{name}, seed {seed}": (*METHODS[name], f"seed={seed}") for name in SEEDED for seed in SEEDS}
    every = [
        Run(name, training, _scorings(name), REVISIT if name in WALKING else None)
        for name, training in (METHODS | seeded).items()
    ]
    return sorted(every, key=lambda run: (not run.walks, -len(run.scorings)))
