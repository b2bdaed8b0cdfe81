"""Everything that a run needs, found and checked before anything is written to `out`."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.config.resolve import CONFIG
from stabletrain.config.schema import Config
from stabletrain.data.codes import CodeCache
from stabletrain.data.dataset import Dataset
from stabletrain.data.full_size import FullSize
from stabletrain.data.provenance import UNKNOWN_DATA, marks
from stabletrain.data.windows import Clips, Lookback
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.protocols.actions import NoLoop
from stabletrain.evaluation.protocols.loopnav.protocol import LoopNav
from stabletrain.evaluation.setup import check_protocol, find_inputs
from stabletrain.loading import open_model
from stabletrain.methods import attached, plug_in_code, set_methods
from stabletrain.models.base import Moments, WorldModel
from stabletrain.models.capabilities import HiddenKernels, require, select_parts
from stabletrain.models.partial_weights import Partial, Start
from stabletrain.storage.run_folders import read_marker
from stabletrain.storage.upgrade import keep_what_it_began_with
from stabletrain.training import resume
from stabletrain.training.callbacks.checkpoints import checkpoint_files, newest_checkpoint
from stabletrain.training.critics import take_over
from stabletrain.training.launch import Launch
from stabletrain.training.module import FineTuner
from stabletrain.training.selection import note_changes, select_weights
from stabletrain.training.sharding.choice import fine_tuner_for
from stabletrain.training.speed import settle
from stabletrain.utils.errors import Problems, UserError
from stabletrain.utils.files import digest
from stabletrain.utils.randomness import generator
from stabletrain.utils.terminal import say
from stabletrain.utils.torch_files import tensors_sha256


@dataclass
class Prepared:
    module: FineTuner
    launch: Launch
    evaluators: tuple[Evaluator, Evaluator] | None
    """Validation and test."""
    marker: dict[str, Any]
    """For run.json: fingerprints of the inputs, the W&B run's id, and notes on the run."""
    running_log: dict[str, float] | None
    """From the checkpoint, if the run resumes from one."""
    loopnav: LoopNav | None = None


def _check_episodes(config: Config, dataset: Dataset) -> None:
    train, episodes = config.train, dataset.splits.train
    short = int((dataset.store.lengths[episodes] <= train.targets).sum())
    if short == len(episodes):
        raise UserError(
            f"data.path leaves nothing to train on: no episode outside the held-out ones ({dataset.splits.rule}) "
            f"has over train.targets={train.targets} frames. Give whole recordings, or change data.test_split."
        )
    if short:
        say(f"{short} training episode(s) have no more than train.targets={train.targets} frames, and are unused.")


def _calibrate(model: WorldModel, dataset: Dataset, launch: Launch) -> list[str]:
    findings = []
    for method in attached(model).values():
        if launch.nodes == 1:  # nodes that share no cache must come to the same result, and GPUs add in no fixed order
            method.calibration_device = launch.device
        if found := method.calibrate(dataset.store, dataset.splits.train, model.action_space):
            say(found)
            findings.append(found)
    return findings


def _cached_codes(model: Any, dataset: Dataset) -> CodeCache:
    """They are encoded once every rank has started."""
    cache = CodeCache(dataset.store, model.codec.identity())
    cache.require_room(dataset.splits.train, model.encode(torch.zeros(1, 1, 3, *model.frame_size)).nbytes)
    return cache


def _clips(config: Config, model: WorldModel, dataset: Dataset) -> Clips:
    methods, store, space, context = attached(model).values(), dataset.store, model.action_space, model.context_length
    rewindings = [rewinding for method in methods if (rewinding := method.rewinding(space))]
    lookbacks = [lookback for method in methods if (lookback := method.lookback(store, space, context))]
    if len(lookbacks) > 1:
        raise UserError("Two of the methods have a `lookback`, and training windows can serve one. Turn one off.")
    history = max((method.history for method in methods if method.has("choose_context")), default=0)
    looks_back = any(method.follows or method.has("choose_context") for method in methods)
    lookback = next(iter(lookbacks), Lookback(0) if looks_back else None)
    clips = Clips(store, dataset.splits.train, space, context, config.train.padding, rewindings, lookback, history)
    for rewinding in rewindings:  # fails now if the data has nothing to rewind
        clips.draw_rewound(generator("trial"), config.train.targets, rewinding)
    if model.encodes_frames_alone and config.data.cache_latents:
        clips.codes = _cached_codes(model, dataset)
    return clips


@dataclass
class _Earlier:
    """What `out` already holds of this run."""

    out: Path
    marker: dict[str, Any]
    config: Config


@dataclass
class _Opened:
    model: WorldModel
    moments: Moments | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    start: Start | None = None
    """Set where a partial fine-tune begins."""
    state: dict[str, Any] | None = None
    """Set where a run resumes."""
    source: Path | None = None
    """Set where a run begins from one of our own files."""


def _earlier(config: Config, out: Path) -> _Earlier | None:
    if not (marker := read_marker(out)) or not (out / CONFIG).exists():
        return None
    old = resume.stored_config(out)
    keep_what_it_began_with(old, config)
    config.methods = resume.methods_as_begun(old.methods, config.methods)
    resume.check_settings(out, old, config)
    return _Earlier(out, marker, old)


def _model_fingerprint(model: WorldModel) -> dict[str, str]:
    return {"model": digest([tensors_sha256(model.state_dict()), model.describe()])}


def _resume(config: Config, earlier: _Earlier) -> _Opened:
    """The checkpoint that the run began from is opened only if it has moved, to compare it, or as a base."""
    base, fingerprints = config.model.base, {}
    if not resume.same_checkpoint(earlier.config, config):
        moved = open_model(config)
        fingerprints = _model_fingerprint(moved.model)
        base = base or (moved.start.base.reference if moved.start else None)
    resumed = newest_checkpoint(earlier.out, base, sharded=config.train.strategy == "fsdp")
    assert resumed is not None
    return _Opened(resumed[0], None, fingerprints, state=resumed[1])


def _begin(config: Config) -> _Opened:
    loaded = open_model(config, config.train.continue_moments)
    fingerprints = _model_fingerprint(loaded.model)
    if loaded.sha256:
        fingerprints |= {"base": loaded.sha256, "description": digest(loaded.model.describe())}
    if loaded.model.trained_on is None and not config.model.new:
        loaded.model.note_training([UNKNOWN_DATA])
    had = dict(loaded.model.config["methods"])
    set_methods(loaded.model, config.methods, config.seed)
    notes = [loaded.origin]
    if dropped := [name for name in had if name in config.methods.taken_off]:
        notes.append(f"Methods of the starting model that this run turns off: {', '.join(dropped)}.")
        say(notes[-1])
    new = [name for name, method in attached(loaded.model).items() if method.needs_training and name not in had]
    if new and "dynamics" not in config.train.parts:
        raise UserError(f"methods.{new[0]} trains the dynamics model. Add that to train.parts, or turn it off.")
    return _Opened(loaded.model, loaded.moments, fingerprints, notes, loaded.start, source=loaded.source)


def _select(config: Config, opened: _Opened) -> Partial | None:
    if opened.start is None:
        return opened.state.get("partial") if opened.state else None
    partial = select_weights(opened.model, config.train, opened.start, config.seed)
    weights = list(opened.model.parameters())
    trained, total = sum(w.numel() for w in weights if w.requires_grad), sum(w.numel() for w in weights)
    opened.notes.append(f"{trained:,} of {total:,} weights are trained.")
    say(opened.notes[-1])
    return partial


def _has_loop(config: Config, opened: _Opened) -> bool:
    try:
        check_protocol(opened.model.action_space, config.eval)
    except NoLoop as reason:
        opened.notes.append(f"Training runs without WS. {reason}")
        say(opened.notes[-1])
        return False
    return True


def prepare(config: Config, out: Path | None) -> Prepared:
    """Go on with the run in `out`, if it holds one. Without `out`, begin one that the caller will launch."""
    problems, opened, scored = Problems(), None, config.eval.every > 0
    earlier = _earlier(config, out) if out else None
    with problems.noted():
        launch = Launch.detect(config.train) if out else Launch("self", 1, 1, "cpu")
        if launch.accelerator == "cuda":  # or every rank would leave a context on the first GPU
            torch.cuda.set_device(launch.device)
    with problems.noted():
        opened = _resume(config, earlier) if earlier and checkpoint_files(earlier.out) else _begin(config)
        opened.model.check_training(config.train)
        tuner = fine_tuner_for(config, opened.model)
        opened.model.pin(config.model)
        select_parts(opened.model, config.train.parts)
        if config.train.optimizer == "muon":
            require(opened.model, HiddenKernels, "train.optimizer=muon")
        partial = _select(config, opened)
        scored = scored and _has_loop(config, opened)
    space, size = (opened.model.action_space, opened.model.frame_size) if opened else (None, None)
    inputs = find_inputs(config, space, size, problems, scored=scored)
    assert opened is not None

    model, state = opened.model, opened.state
    setup = inputs.open(model, on_demand=False)
    dataset = setup.dataset
    space = ActionSpace.named(config.data.actions) if config.data.actions else model.action_space
    fingerprints = opened.fingerprints | {
        "data": dataset.fingerprint,
        "actions": digest(space.model_dump(exclude={"name"})),
        "distances": digest({name: distance.describe() for name, distance in setup.distances.items()}),
    }
    fingerprints |= plug_in_code(model) | {f"eval.{n}": code for n, d in setup.distances.items() if (code := d.code)}
    if earlier:
        resume.check_contents(earlier.out, earlier.config, config, earlier.marker["fingerprints"], fingerprints)
    _check_episodes(config, dataset)
    evaluators = (setup.evaluator("validation"), setup.evaluator("test")) if scored else None
    for note in dataset.notes if scored or dataset.store.skipped else []:
        say(note)
    notes = opened.notes + dataset.notes + ([] if state else _calibrate(model, dataset, launch))
    if partial and opened.start:
        note_changes(partial, model, opened.start)
    model.note_training(marks(dataset.store, dataset.splits.train))
    full = None
    if "upsampler" in config.train.parts:
        full = FullSize(dataset, model.upsampling_factor or 1, "take the upsampler out of train.parts")
        full(dataset.splits.train[0], 0)
    module = tuner(model, _clips(config, model, dataset), config.train, config.seed, opened.moments, full, partial)
    if state:
        module.restore(state)
    elif config.train.continue_critics:
        notes.append(take_over(module.critics, opened.source))
        say(notes[-1])
    settle(config, module, launch)
    marker: dict[str, Any] = {"fingerprints": fingerprints, "wandb_id": secrets.token_hex(4), "notes": notes}
    if earlier:
        marker = {key: earlier.marker[key] for key in marker}
    marker["settings"] = config.model_dump()
    return Prepared(module, launch, evaluators, marker, state["log"] if state else None, setup.loopnav)
