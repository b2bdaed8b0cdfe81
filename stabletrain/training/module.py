"""The LightningModule: one optimizer step of fine-tuning."""

import copy
import signal
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from stabletrain.config.schema import TrainSettings
from stabletrain.data.windows import Clips
from stabletrain.errors import RunError
from stabletrain.methods import attached
from stabletrain.models.base import Moments, Windows, WorldModel
from stabletrain.models.extension import Past
from stabletrain.pixels import to_float
from stabletrain.randomness import Noise
from stabletrain.training.launch import current_ranks
from stabletrain.training.optimizers import build_optimizer, match_layouts
from stabletrain.training.pool import StreamPool
from stabletrain.training.samples import BatchPlan, SampleIndices, StreamSamples, WindowSamples
from stabletrain.training.schedule import learning_rate, value_at
from stabletrain.training.sharpness import edge_loss, texture_loss


def _leave_signals_to_trainer(_: int) -> None:
    """A scheduler signals loader processes too, and the trainer needs them until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


class FineTuner(LightningModule):
    """The `Trainer` always counts from 0. A resumed run's count is `step`."""

    def __init__(
        self, model: WorldModel, clips: Clips, train: TrainSettings, seed: int, moments: Moments | None = None
    ) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last).train()
        self.average = copy.deepcopy(model).requires_grad_(False) if train.ema else None
        model.runner.compile, model.runner.recompute = train.compile, train.checkpoint_activations
        self.clips, self.settings, self.seed, self.moments = clips, train, seed, moments or {}
        self.pool = None
        if train.contexts == "pool":
            self.pool = StreamPool(
                train, model.context_length, model.frame_size, clips.lookback.frames if clips.lookback else 0
            )
        self.first_step = 0
        self._restored: dict[str, Any] = {}

    @property
    def step(self) -> int:
        """Optimizer steps finished."""
        return self.first_step + self.global_step

    @property
    def world_model(self) -> WorldModel:
        """The weights that are scored and saved as the model."""
        return self.model if self.average is None else self.average

    @property
    def plan(self) -> BatchPlan:
        return BatchPlan.of(self.settings, self.trainer.world_size)

    def train_dataloader(self) -> DataLoader:
        train = self.settings
        samples = (StreamSamples if self.pool else WindowSamples)(self.clips, train, self.seed)
        return DataLoader(
            samples,
            self.plan.device_batch,
            sampler=SampleIndices(train.batch_size, self.plan.places(self.global_rank), self.first_step),
            num_workers=train.workers,
            worker_init_fn=_leave_signals_to_trainer,
            pin_memory=self.device.type == "cuda",
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = build_optimizer(self.model, self.settings, self.moments)
        if self._restored:
            optimizer.load_state_dict(self._restored.pop("optimizer"))
            match_layouts(optimizer)
            self.trainer.precision_plugin.load_state_dict(self._restored.pop("loss_scale"))
        if self.pool:
            self.pool.frames = self.pool.frames.to(self.device)
        return optimizer

    def _windows(self, batch: dict[str, Tensor], true: Tensor) -> Windows:
        """With the model's own frames in place of the true ones, as far as each stream has run."""
        frames, past = torch.cat([to_float(batch["older"]), true], dim=1) if "older" in batch else true, None
        if self.pool:
            frames = self.pool.substitute(frames, batch["index"], batch["age"])
        if "older" in batch:
            count = batch["present"].shape[1]
            age = batch.get("age", torch.zeros_like(batch["index"]))
            generated = torch.arange(count, device=self.device) >= count - age[:, None]
            past = Past(frames[:, :count], batch["present"], generated, batch["poses"])
        return Windows(frames[:, -true.shape[1] :], batch["actions"], batch["inverse"], batch.get("sampled"), past)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        train, index, n = self.settings, batch["index"], self.model.context_length
        true = to_float(batch["frames"]).masked_fill(batch["grey"][:, :, None, None, None], 0)
        windows, unroll = self._windows(batch, true), train.contexts == "unroll"
        noise = Noise([(self.seed, "noise", i) for i in index.tolist()], self.device)
        prediction = self.model.predict(windows, noise, unroll)
        if self.pool:
            self.pool.advance(index, prediction.frames)
        loss = prediction.errors.mean()
        estimates, targets = prediction.estimates.flatten(0, 1), true[:, n:].flatten(0, 1)
        if sharpness := train.sharpness:
            for schedule, term in ((sharpness.edges, edge_loss), (sharpness.texture, texture_loss)):
                if weight := value_at(schedule, self.step):
                    loss = loss + weight * term(estimates, targets)
        seen = torch.cat([windows.frames[:, n - 1 : n], prediction.frames if unroll else true[:, n:]], dim=1)
        for method in attached(self.model).values():
            loss = loss + method.penalty(
                estimates, seen[:, :-1].flatten(0, 1), targets, true[:, n - 1 : -1].flatten(0, 1)
            )
        return loss

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        step = self.step
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(self.settings, step)
        optimizer.step(closure=optimizer_closure)
        if self.average is not None and self.settings.ema:
            decay = min(self.settings.ema, (1 + step) / (10 + step))  # forget the start quickly
            for mean, weight in zip(self.average.parameters(), self.model.parameters(), strict=True):
                if weight.requires_grad:
                    mean.lerp_(weight.detach(), 1 - decay)

    def require_finite_weights(self) -> None:
        if not all(weight.isfinite().all() for weight in self.model.parameters()):
            raise self.diverged("The weights are")

    def diverged(self, subject: str) -> RunError:
        return RunError(
            f"{subject} NaN or infinite at step {self.step}, so the run has stopped. Its last checkpoint and "
            "model/ are untouched. Start from that model in a new out, with a lower train.lr."
        )

    def training_state(self) -> dict[str, Any]:
        """Tensors and plain values that `restore` continues from exactly. Every rank must call this."""
        state = {
            "step": self.step,
            "weights": self.model.state_dict(),
            "optimizer": self.trainer.optimizers[0].state_dict(),
            "loss_scale": self.trainer.precision_plugin.state_dict(),
        }
        if self.average is not None:
            state["average"] = self.average.state_dict()
        if self.pool:
            places = self.plan.places(self.global_rank)
            state["pool"] = torch.cat(current_ranks().gather(self.pool.frames[list(places)].cpu()))
        return state

    def restore(self, state: dict[str, Any]) -> None:
        """Call before `fit`, on a module whose model was built from `state["weights"]`."""
        self.first_step = state["step"]
        self._restored = {key: state[key] for key in ("optimizer", "loss_scale")}
        if self.average is not None:
            self.average.load_state_dict(state["average"])
        if self.pool:
            self.pool.frames = state["pool"]


class StepCallback(Callback):
    """A callback that counts in optimizer steps. Lightning's batch hooks fire once per accumulated batch."""

    def at_start(self, module: FineTuner) -> None:
        """Before the first step, with the model on its device and all ranks connected."""

    def after_step(self, module: FineTuner) -> None:
        pass

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.at_start(pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            self.after_step(pl_module)
