"""The LightningModule: one optimizer step of fine-tuning."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import Tensor
from torch.utils.data import DataLoader

from stabletrain.config.training import TrainSettings
from stabletrain.data.windows import Clips
from stabletrain.fitting.scene.cache import TrackedPoses
from stabletrain.loading import save_model
from stabletrain.methods import require_weights_used
from stabletrain.models.base import Moments, WorldModel
from stabletrain.models.capabilities import select_parts
from stabletrain.models.partial_weights import Partial, unadapted_name
from stabletrain.storage.outputs import writable
from stabletrain.training.average import copy_buffers, new_average, update_average
from stabletrain.training.critics import files_of, frozen_sha256, weights_of
from stabletrain.training.datamodule import TrainingData
from stabletrain.training.launch import current_ranks
from stabletrain.training.objective import Batch, Objective, with_host_copies
from stabletrain.training.optim.optimizers import build_optimizer, match_layouts
from stabletrain.training.optim.schedule import learning_rate
from stabletrain.training.samples import BatchPlan, FullFrames, StreamSamples, WindowSamples
from stabletrain.utils.devices import channels_last, full_precision
from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import CounterNoise, Noise


def _encode(model: WorldModel, device: torch.device, frames: np.ndarray) -> np.ndarray:
    with full_precision():
        codes: Any = model.encode(to_float(torch.from_numpy(frames).to(device))[None])
        return codes[0].cpu().numpy()


class FineTuner(LightningModule):
    """Fine-tunes a world model, with its methods, optimizer, schedule and weight average, up to `train.steps`.

    `api.components` builds one from a recipe. When `stabletrain train` resumes, its `Trainer` counts from 0
    again, so the run's own count is `step`.
    """

    def __init__(
        self,
        model: WorldModel,
        clips: Clips,
        train: TrainSettings,
        seed: int,
        moments: Moments | None = None,
        full: FullFrames | None = None,
        partial: Partial | None = None,
    ) -> None:
        """`full` is needed to train the upsampler, and `partial` for `train.trainable` and `train.lora`."""
        super().__init__()
        select_parts(model, train.parts)
        if partial:
            partial.freeze_the_rest(model)
        elif train.is_partial:
            raise UserError("train.trainable and train.lora need a base. Build the module with `components`.")
        self.partial = partial
        self.model = channels_last(model).train()
        self.average = new_average(model) if train.ema else None
        self.clips, self.settings, self.seed, self.moments, self.full = clips, train, seed, moments or {}, full
        self.objective = Objective(self.model, clips, train, seed)
        self.streams, self.critics = self.objective.streams, self.objective.critics
        self.first_step = 0
        self.is_interrupted: Callable[[], bool] = lambda: False
        self._restored: dict[str, Any] = {}

    @property
    def step(self) -> int:
        """Optimizer steps finished."""
        return self.first_step + self.global_step

    @property
    def world_model(self) -> WorldModel:
        """The weights that are scored and saved as the model. They go on changing while it trains."""
        return self.model if self.average is None else self.average

    def merged_model(self) -> WorldModel:
        """`world_model` as it would be loaded from a file now: with any LoRA adapters merged into their layers."""
        if not self.settings.lora:
            return self.world_model
        from stabletrain.models.lora import merged

        return merged(self.world_model)

    def placed(self, model: WorldModel) -> WorldModel:
        """Another model, such as an earlier step's, ready to be scored here. Every rank must call this."""
        return model.to(self.device)

    def save_model(self, folder: str | os.PathLike[str]) -> None:
        """Write `world_model` to a new `folder`, for `stabletrain.load` and every command. Call it on one rank."""
        save_model(self.world_model, writable(folder, "folder"), partial=self.partial, beside=files_of(self.critics))

    @property
    def plan(self) -> BatchPlan:
        return BatchPlan.accumulating(self.settings, self.trainer.world_size, self.trainer.accumulate_grad_batches)

    def datamodule(self) -> TrainingData:
        """Its training samples. A Trainer that is given no data uses the same ones."""
        arguments = (self.clips, self.settings, self.seed, self.full)
        samples = StreamSamples(*arguments, self.objective.long) if self.streams else WindowSamples(*arguments)
        return TrainingData(samples, self.first_step)

    def train_dataloader(self) -> DataLoader:
        return self.datamodule().loader(self.trainer)

    def setup(self, stage: str) -> None:
        own = {"32-true": "float32", "16-mixed": "fp16-mixed"}.get(self.trainer.precision, self.trainer.precision)
        speed = self.settings.speed
        self.model.runner.compile, self.model.runner.recompute = speed.compile, speed.checkpoint_activations
        if own != speed.precision:
            raise UserError(
                f"train.precision is {speed.precision}, but the Trainer's is {self.trainer.precision}. "
                "Give both the same: float32 (32-true), bf16-mixed or fp16-mixed (16-mixed)."
            )
        device, episodes, lookback = (
            self.trainer.strategy.root_device,
            self.clips.episodes.tolist(),
            self.clips.lookback,
        )
        if self.clips.codes:  # only now, so that all ranks share the work
            self.clips.codes.fill(episodes, functools.partial(_encode, self.model, device), self.is_interrupted)
        if device.type != "cpu" and lookback and isinstance(lookback.poses, TrackedPoses):  # or the loaders would
            lookback.poses.fill(episodes, device, self.is_interrupted)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = build_optimizer(self.model, self.settings, self.moments, [*weights_of(self.critics, True).values()])
        if self._restored:
            optimizer.load_state_dict(self._restored.pop("optimizer"))
            match_layouts(optimizer)
            self.trainer.precision_plugin.load_state_dict(self._restored.pop("loss_scale"))
        if self.streams:
            self.streams.change(lambda pool: pool.to(self.device))
        return optimizer

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """By `train.gradient_clip`, unless the Trainer has a value of its own."""
        limit = self.settings.gradient_clip if gradient_clip_val is None else gradient_clip_val
        if limit and self.settings.precision == "bf16-mixed":  # Lightning fears that a fused optimizer scales the loss
            algorithm = GradClipAlgorithmType(gradient_clip_algorithm or "norm")
            Precision.clip_gradients(self.trainer.precision_plugin, optimizer, limit, algorithm)
        else:
            self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        return with_host_copies(batch)

    def _backward_early(self, loss: Tensor) -> None:
        """DDP takes no notice yet. It averages the summed gradients in Lightning's own backward pass, which follows."""
        with torch.autocast(self.device.type, enabled=False):
            (loss / self.trainer.accumulate_grad_batches).backward()

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Any) -> None:
        """Lightning calls this after `training_step`, when it would lose the early gradients."""

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        trainer, rows = self.trainer, len(batch["index"])
        if batch_idx % trainer.accumulate_grad_batches == 0:
            trainer.optimizers[0].zero_grad()
        is_plain = isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy) and not trainer.scaler
        loss = self.objective(batch, self.step, self._backward_early if is_plain else None)
        self.log("loss", loss, prog_bar=bool(trainer.progress_bar_callback), batch_size=rows)  # a bar reads it back
        self.log_dict({f"loss_{name}": term for name, term in self.objective.logged.items()}, batch_size=rows)
        return loss

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self.global_step == 0:
            require_weights_used(self.model)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.step >= self.settings.steps:  # the samples never end, and the schedule does
            self.trainer.should_stop = True

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        step = self.step
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(self.settings, step)
        optimizer.step(closure=optimizer_closure)
        self.objective.finish_step(lambda rows: torch.cat(current_ranks().gather(rows.cpu())).to(rows))
        if self.average is not None and self.settings.ema:
            update_average(self.average, self.model, self.settings.ema, step)

    def require_finite_weights(self) -> None:
        if not all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad):
            raise self.diverged("The weights are")

    def diverged(self, subject: str) -> RunError:
        return RunError(
            f"{subject} NaN or infinite at step {self.step}, so the run has stopped. Its last checkpoint and "
            "model/ are untouched. Start from that model in a new out, with a lower train.lr."
        )

    def _stored(self, model: WorldModel) -> dict[str, Tensor]:
        return self.partial.own_tensors(model) if self.partial else model.state_dict()

    def _whole_pool(self, pool: Tensor) -> Tensor:
        """Every rank must call this."""
        return torch.cat(current_ranks().gather(pool[list(self.plan.places(self.global_rank))].cpu()))

    def _inherited(self) -> set[str]:
        """The keys of this module's state dict that the base holds."""
        names = set(self.partial.inherited if self.partial else ())
        owners = ((key, *unadapted_name(key).split(".", 1)) for key in self.state_dict())
        return {key for key, owner, name in owners if owner in ("model", "average") and name in names}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Lightning's own checkpoints also leave the base's tensors out, and hold the pool."""
        for key in self._inherited():
            del checkpoint["state_dict"][key]
        checkpoint["base_sha256"] = self.partial and self.partial.base.sha256
        checkpoint.update(self.streams.state_dict(self._whole_pool) if self.streams else {})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get("base_sha256") != (self.partial and self.partial.base.sha256):
            raise UserError(
                "This checkpoint was trained from another base, or with other weights frozen. Build the module with "
                "the same model.checkpoint, train.trainable and train.lora."
            )
        own = self.state_dict()
        checkpoint["state_dict"].update({key: own[key] for key in self._inherited()})
        if self.streams:
            self.streams.load_state_dict(checkpoint)

    def training_state(self) -> dict[str, Any]:
        """Tensors and plain values that `restore` continues from exactly. Every rank must call this."""
        state = {
            "step": self.step,
            "counter_noise": self.objective.noise_kind is CounterNoise,
            "weights": self._stored(self.model),
            "optimizer": self.trainer.optimizers[0].state_dict(),
            "loss_scale": self.trainer.precision_plugin.state_dict(),
        }
        if self.average is not None:
            state["average"] = self._stored(self.average)
        if self.critics:
            state["critics"] = {name: weight.detach() for name, weight in weights_of(self.critics, True).items()}
            state["frozen_critics"] = frozen_sha256(self.critics)
        return state | (self.streams.state_dict(self._whole_pool) if self.streams else {})

    def restore(self, state: dict[str, Any]) -> None:
        """Call before `fit`, on a module whose model was built from `state["weights"]`."""
        self.first_step = state["step"]
        self.objective.noise_kind = CounterNoise if state.get("counter_noise") else Noise  # as the run began
        self._restored = {key: state[key] for key in ("optimizer", "loss_scale")}
        if self.average is not None:
            copy_buffers(self.model, self.average)
        if self.average is not None and self.partial:
            self.partial.assign(self.average, state["average"])
        elif self.average is not None:
            self.average.load_state_dict(state["average"])
        if self.critics:
            if state["frozen_critics"] != frozen_sha256(self.critics):
                raise UserError(f"methods.{', '.join(self.critics)}: its frozen network has changed. Restore that.")
            self.critics.load_state_dict(state["critics"], strict=False)
        if self.streams:
            self.streams.load_state_dict(state)
