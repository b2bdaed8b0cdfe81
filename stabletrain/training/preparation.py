"""Everything that a run needs, found and checked before anything is written to `out`."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stabletrain.actions import ActionSpace
from stabletrain.config.schema import Config
from stabletrain.data.dataset import Dataset, find_data, open_dataset
from stabletrain.data.windows import Clips
from stabletrain.errors import Problems, UserError
from stabletrain.evaluation.evaluator import Evaluator, load_distances
from stabletrain.evaluation.loops import NoLoop, Route
from stabletrain.files import digest
from stabletrain.loading import open_model
from stabletrain.methods import attached, set_methods
from stabletrain.models.base import WorldModel
from stabletrain.outputs import CONFIG, check_out
from stabletrain.randomness import generator
from stabletrain.tensor_files import tensors_sha256
from stabletrain.terminal import say
from stabletrain.training import resume
from stabletrain.training.checkpoints import newest_checkpoint
from stabletrain.training.launch import Launch
from stabletrain.training.module import FineTuner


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


def _clips(config: Config, model: WorldModel, dataset: Dataset, notes: list[str] | None) -> Clips:
    """Unless the run resumes, the methods first calibrate themselves, and add what they found to `notes`."""
    train, episodes, space = config.train, dataset.splits.train, model.action_space
    short = int((dataset.store.lengths[episodes] <= train.targets).sum())
    if short == len(episodes):
        raise UserError(
            f"data.path leaves nothing to train on: no episode outside the held-out ones ({dataset.splits.rule}) "
            f"has over train.targets={train.targets} frames. Give whole recordings, or change data.test_split."
        )
    if short:
        say(f"{short} training episode(s) have no more than train.targets={train.targets} frames, and are unused.")
    methods, store, context = attached(model).values(), dataset.store, model.context_length
    for method in methods:
        if notes is not None and (found := method.calibrate(store, episodes, space)):
            say(found)
            notes.append(found)
    rewindings = [rewinding for method in methods if (rewinding := method.rewinding(space))]
    lookback = next(filter(None, (method.lookback(store, space, context) for method in methods)), None)
    clips = Clips(store, episodes, space, context, train.padding, rewindings, lookback)
    for rewinding in rewindings:  # fails now if the data has nothing to rewind
        clips.draw_rewound(generator("trial"), train.targets, rewinding)
    return clips


def _weights_fingerprint(model: WorldModel) -> str:
    return digest([tensors_sha256(model.state_dict()), model.describe()])


def prepare(config: Config, out: Path) -> Prepared:
    problems, notes = Problems(), []
    marker = old = resumed = model = None
    with problems.noted():
        marker = check_out(out, "train")
    if marker and (out / CONFIG).exists():
        old = resume.stored_config(out)
        resume.check_settings(out, old, config)
        resumed = newest_checkpoint(out)
    with problems.noted():
        launch = Launch.detect(config.train)

    fingerprints, moments = {}, None
    with problems.noted():
        # A resumed run does not need the checkpoint that it began from.
        if not (resumed and old and resume.same_checkpoint(old, config)):
            loaded = open_model(config, config.train.continue_moments and not resumed)
            model, moments = loaded.model, loaded.moments
            fingerprints["model"] = _weights_fingerprint(model)
            notes.append(loaded.origin)
            set_methods(model, config.methods, config.seed)
        if resumed:
            model, moments = resumed[0], None
    with problems.noted():
        found = find_data(config.data, model.frame_size if model else (1, 1))

    scored, distances = config.eval.every > 0, {}
    if scored and model:
        with problems.noted():
            try:
                Route(model.action_space, config.eval)
            except NoLoop as reason:
                scored = False
                notes.append(f"Training runs without WS. {reason}")
                say(notes[-1])
    if scored:
        with problems.noted():
            distances = load_distances(config.eval)
    problems.check()
    assert model is not None

    dataset = open_dataset(found, config.data, model.frame_size, model.action_space)
    space = ActionSpace.named(config.data.actions) if config.data.actions else model.action_space
    fingerprints |= {
        "data": dataset.fingerprint,
        "actions": digest(space.model_dump(exclude={"name"})),
        "distances": digest({name: distance.describe() for name, distance in distances.items()}),
    }
    if marker and old:
        resume.check_contents(out, old, config, marker["fingerprints"], fingerprints)
    else:
        marker = {"fingerprints": fingerprints, "wandb_id": secrets.token_hex(4), "notes": notes + dataset.notes}
    clips, evaluators = _clips(config, model, dataset, None if resumed else marker["notes"]), None
    marker["notes"] = list(dict.fromkeys(marker["notes"]))
    if scored:
        validation, test = (
            Evaluator(model, dataset, split, config.eval, distances) for split in ("validation", "test")
        )
        evaluators = validation, test
        for note in dataset.notes:
            say(note)
    module = FineTuner(model, clips, config.train, config.seed, moments)
    if resumed:
        module.restore(resumed[1])
    facts = {key: marker[key] for key in ("fingerprints", "wandb_id", "notes")}
    return Prepared(module, launch, evaluators, facts, resumed[1]["log"] if resumed else None)
