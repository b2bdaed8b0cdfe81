"""Training a small autoencoder by reconstruction alone, on one device, for a latent model that is yet to be trained."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stabletrain.config.resolve import CONFIG, with_absolute_paths
from stabletrain.config.schema import Config
from stabletrain.config.training import Speed, TrainSettings
from stabletrain.data.dataset import Dataset, find_data, open_dataset
from stabletrain.data.store import EpisodeStore
from stabletrain.loading import open_model
from stabletrain.models.capabilities import NewAutoencoder, require
from stabletrain.storage.run_folders import locked, output_folder, read_marker, write_config, write_marker
from stabletrain.storage.upgrade import keep_what_it_began_with
from stabletrain.training import resume
from stabletrain.training.losses import edge_loss
from stabletrain.training.optim.optimizers import build_optimizer, match_layouts
from stabletrain.training.optim.schedule import learning_rate
from stabletrain.utils.devices import scoring_device
from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.files import check_format, replacing
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import generator
from stabletrain.utils.terminal import progress_bar, say
from stabletrain.utils.torch_files import read_torch_file

COMMAND, WEIGHTS, STATE = "autoencoder", "autoencoder.safetensors", "state.pt"
FORMAT = 1  # of the state
MEASURED_FRAMES = 256
_USED = (
    *("steps", "batch_size", "accelerator", "precision", "optimizer", "save_every", "gradient_clip"),
    *("lr", "beta2", "weight_decay", "warmup_steps", "decay_share"),
)


def _check(config: Config) -> None:
    if config.model.new is None:
        raise UserError("model.new is not set, and it describes the autoencoder to train. Use a recipe that has it.")
    train = config.train
    idle = {name for name, plain in Speed()._asdict().items() if getattr(train, name) == plain}
    if unused := sorted(train.model_dump(exclude_defaults=True).keys() - idle - set(_USED)):
        raise UserError(f"train.{unused[0]} does not apply to an autoencoder. Unset it. These do: {', '.join(_USED)}.")
    if train.precision == "fp16-mixed" or train.optimizer == "muon":
        raise UserError("An autoencoder trains in float32 or bf16-mixed, with adamw or soap. Set train to those.")


def _frames(store: EpisodeStore, episodes: Sequence[int], count: int, *key: int | str) -> Tensor:
    """(count,3,H,W) in [-1, 1], drawn evenly from all frames of `episodes`."""
    rng, lengths = generator(*key), store.lengths[episodes]
    chosen = rng.choice(episodes, count, p=lengths / lengths.sum())
    return to_float(torch.from_numpy(np.stack([store.frames(e)[rng.integers(store.lengths[e])] for e in chosen])))


def _step(network: Any, optimizer: torch.optim.Optimizer, frames: Tensor, train: TrainSettings, step: int) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate(train, step)
    with torch.autocast(frames.device.type, torch.bfloat16, train.precision == "bf16-mixed"):
        loss = edge_loss(network(frames).float(), frames)
    if not loss.isfinite():
        raise RunError(f"The loss is NaN or infinite at step {step}. Start again in a new out, with a lower train.lr.")
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), train.gradient_clip or math.inf)
    optimizer.step()


@torch.no_grad()
def _finish(network: Any, dataset: Dataset, config: Config, out: Path, device: torch.device) -> None:
    store, splits = dataset.store, dataset.splits
    network.standardise(_frames(store, splits.train, MEASURED_FRAMES, config.seed, "scale").to(device))
    with replacing(out / WEIGHTS) as partial:
        network.save(partial)
    if splits.validation:
        frames = _frames(store, splits.validation, MEASURED_FRAMES, "validation").to(device)
        squared_error = ((network(frames).clamp(-1, 1) - frames) / 2).square().mean().item()
        say(f"PSNR of {len(frames)} validation frames: {-10 * math.log10(squared_error):.1f} dB.")
    say(f"Use it with model.autoencoder={out}")


def train_autoencoder(config: Config) -> None:
    """Start the run, or continue the one in `config.out`. The loss is the absolute error in pixels and their steps."""
    config = with_absolute_paths(config)
    out, train = output_folder(config.out or "runs/autoencoder", COMMAND), config.train
    _check(config)
    marker, device, model = read_marker(out), scoring_device(train.accelerator), open_model(config).model
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        network = require(model, NewAutoencoder, "model.new.variant").new_autoencoder(config.model).to(device)
    if marker and (out / CONFIG).exists():
        earlier = resume.stored_config(out)
        earlier.train.precision = earlier.train.speed.precision
        keep_what_it_began_with(earlier, config)
        resume.check_settings(out, earlier, config)
        if (out / WEIGHTS).exists() and train.steps != earlier.train.steps:
            raise UserError(
                f"out: {out} holds a finished autoencoder, and models that were trained on it need it unchanged. "
                "Choose a new out."
            )
        if (out / WEIGHTS).exists():
            say(f"It is already finished. Use it with model.autoencoder={out}")
            return
    dataset = open_dataset(find_data(config.data, model.frame_size), config.data, model.frame_size, model.action_space)
    if not dataset.splits.train:
        raise UserError("data.path leaves nothing to train on. Change data.test_split.")
    if marker and marker["data"] != dataset.fingerprint:
        raise UserError(f"out: {out} was trained on other data. Give that data, or choose a new out.")
    optimizer, first = build_optimizer(network, train, {}), 0
    with locked(out, expect_new=marker is None), progress_bar() as bar:
        if (out / STATE).exists():
            state = read_torch_file(out / STATE, "an autoencoder's training state")
            check_format(out / STATE, state.get("format"), FORMAT)
            network.load_state_dict(state["weights"])
            optimizer.load_state_dict(state["optimizer"])
            match_layouts(optimizer)
            say(f"Resuming from step {(first := state['step'])} of {train.steps}.")
        write_marker(out, COMMAND, data=dataset.fingerprint, settings=config.model_dump())
        write_config(out, config)
        for step in bar.track(range(first, train.steps), description="Training the autoencoder"):
            frames = _frames(dataset.store, dataset.splits.train, train.batch_size, config.seed, "frames", step)
            _step(network, optimizer, frames.to(device), train, step)
            if (step + 1) % train.save_every == 0 or step + 1 == train.steps:
                state = {"step": step + 1, "weights": network.state_dict(), "optimizer": optimizer.state_dict()}
                with replacing(out / STATE) as partial:
                    torch.save({"format": FORMAT, **state}, partial)
        _finish(network, dataset, config, out, device)
