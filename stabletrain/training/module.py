"""The LightningModule: one optimizer step of fine-tuning."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader

from stabletrain.config.schedules import value_at
from stabletrain.config.training import TrainSettings
from stabletrain.data.windows import Clips
from stabletrain.loading import save_model
from stabletrain.methods import attached, plug_in_code
from stabletrain.models import steering
from stabletrain.models.base import Moments, WorldModel
from stabletrain.models.batches import Prediction, Windows
from stabletrain.models.capabilities import select_parts
from stabletrain.models.codecs.latent_model import LatentModel
from stabletrain.models.enlarging import full_frames_wanted
from stabletrain.models.extension import Past
from stabletrain.models.partial_weights import Partial, copy_sharing, unadapted_name
from stabletrain.storage.outputs import writable
from stabletrain.training.critics import files_of, frozen_sha256, weights_of
from stabletrain.training.datamodule import TrainingData
from stabletrain.training.launch import current_ranks
from stabletrain.training.losses import edge_loss, texture_loss
from stabletrain.training.optim.optimizers import build_optimizer, match_layouts
from stabletrain.training.optim.schedule import learning_rate
from stabletrain.training.pool import CodePool, StreamPool
from stabletrain.training.samples import BatchPlan, FullFrames, StreamSamples, WindowSamples
from stabletrain.utils.devices import channels_last, full_precision
from stabletrain.utils.errors import RunError, UserError
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import Noise, generator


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
        frozen = [weight for weight in model.parameters() if not weight.requires_grad]
        self.average = copy_sharing(model, frozen).requires_grad_(False) if train.ema else None
        model.runner.compile, model.runner.recompute = train.compile, train.checkpoint_activations
        self.clips, self.settings, self.seed, self.moments, self.full = clips, train, seed, moments or {}, full
        methods = attached(model) if "dynamics" in train.parts else {}
        streams = {long for method in methods.values() if (long := method.long_streams())}
        critics = {name: critic for name, method in methods.items() if (critic := method.critic(seed, clips))}
        if len(streams) > 1:
            raise UserError(
                "Two of the methods ask for different `long_streams`, and a run has one kind. Turn one off."
            )
        if critics and not streams:
            raise UserError(f"methods.{min(critics)} has a `critic`, which judges only `long_streams`. Give it those.")
        self.long = next(iter(streams), None)
        self.critics = channels_last(nn.ModuleDict(critics))
        # What a latent backbone must decode. Where its codec takes each frame alone, it otherwise needs no pixels.
        self._wants_estimates = bool(train.sharpness or critics or any(m.penalises for m in methods.values()))
        self._by_codes = isinstance(model, LatentModel) and model.codec.stride == 1
        self._wants_pixels = not self._by_codes or self._wants_estimates or clips.lookback is not None
        clips.with_pixels = self._wants_pixels or clips.codes is None
        clips.full_past = full_frames_wanted(model, clips.past)
        self._grey_code = model.encode(torch.zeros(1, 1, 3, *model.frame_size)) if self._by_codes else None
        self.pool: StreamPool | None = None
        self.code_pool: CodePool | None = None
        if train.contexts == "pool" or self.long:
            lookback, longest = clips.lookback.frames if clips.lookback else 0, self.long.length if self.long else 0
            size = model.frame_size if self._wants_pixels else (0, 0)
            self.pool = StreamPool(train, model.context_length, size, lookback, longest)
            if self._grey_code is not None:
                self.code_pool = CodePool(train, model.context_length, self._grey_code.shape[2:])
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
    def _unrolls(self) -> bool:
        """Whether a prediction is context for the later targets of its window, as it must be in a stream."""
        return self.settings.contexts == "unroll" or (self.pool is not None and self.settings.targets > 1)

    @property
    def pools(self) -> dict[str, StreamPool]:
        """Those that it has, by their keys in a checkpoint."""
        return {key: pool for key, pool in (("pool", self.pool), ("code_pool", self.code_pool)) if pool}

    @property
    def plan(self) -> BatchPlan:
        return BatchPlan.accumulating(self.settings, self.trainer.world_size, self.trainer.accumulate_grad_batches)

    def datamodule(self) -> TrainingData:
        """Its training samples. A Trainer that is given no data uses the same ones."""
        arguments = (self.clips, self.settings, self.seed, self.full)
        samples = StreamSamples(*arguments, self.long) if self.pool else WindowSamples(*arguments)
        return TrainingData(samples, self.first_step)

    def train_dataloader(self) -> DataLoader:
        return self.datamodule().loader(self.trainer)

    def setup(self, stage: str) -> None:
        own = {"32-true": "float32", "16-mixed": "fp16-mixed"}.get(self.trainer.precision, self.trainer.precision)
        if own != self.settings.precision:
            raise UserError(
                f"train.precision is {self.settings.precision}, but the Trainer's is {self.trainer.precision}. "
                "Give both the same: float32 (32-true), bf16-mixed or fp16-mixed (16-mixed)."
            )
        if self.clips.codes:
            self.clips.codes.fill(self.clips.episodes.tolist(), self._encode, self.is_interrupted)

    def _encode(self, frames: np.ndarray) -> np.ndarray:
        pixels = to_float(torch.from_numpy(frames).to(self.trainer.strategy.root_device))
        with full_precision():
            return self.model.encode(pixels[None])[0].cpu().numpy()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = build_optimizer(self.model, self.settings, self.moments, [*weights_of(self.critics, True).values()])
        if self._restored:
            optimizer.load_state_dict(self._restored.pop("optimizer"))
            match_layouts(optimizer)
            self.trainer.precision_plugin.load_state_dict(self._restored.pop("loss_scale"))
        for pool in self.pools.values():
            pool.frames = pool.frames.to(self.device)
        return optimizer

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """By `train.gradient_clip`, unless the Trainer has a value of its own."""
        limit = self.settings.gradient_clip if gradient_clip_val is None else gradient_clip_val
        self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    def _codes(self, batch: dict[str, Tensor], true: Tensor) -> Tensor | None:
        """The windows as codes, with the model's own in place of the true ones, if the backbone takes them so."""
        if self._grey_code is None:
            return None
        codes = batch["codes"] if "codes" in batch else self.model.encode(true)
        codes = torch.where(batch["grey"][:, :, None, None, None], self._grey_code.to(codes), codes)
        return self.code_pool.substitute(codes, batch["index"], batch["age"]) if self.code_pool else codes

    def _windows(self, batch: dict[str, Tensor], true: Tensor) -> Windows:
        """With the model's own frames in place of the true ones, as far as each stream has run."""
        codes, true = self._codes(batch, true), true if self._wants_pixels else true[..., :0, :0]
        frames, past = torch.cat([to_float(batch["older"]), true], dim=1) if "older" in batch else true, None
        if self.pool:
            frames = self.pool.substitute(frames, batch["index"], batch["age"])
        if "older" in batch:
            count = batch["present"].shape[1]
            age = batch.get("age", torch.zeros_like(batch["index"]))
            generated = torch.arange(count, device=self.device) >= count - age[:, None]
            past = Past(frames[:, :count], batch["present"], generated, batch.get("poses"))
        windows = Windows(frames[:, -true.shape[1] :], batch["actions"], batch["inverse"], batch.get("sampled"), past)
        windows.adrift, windows.before, windows.codes = batch.get("adrift"), batch.get("before"), codes
        windows.wants_estimates, windows.wants_codes = self._wants_estimates, self.code_pool is not None
        windows.wants_frames = self._wants_pixels if self.pool else self._unrolls and self._wants_estimates
        if self.pool:
            n = self.model.context_length
            windows.own = torch.arange(n, device=self.device) >= n - batch["age"][:, None]
        if self.settings.pool.whole_sampler:
            windows.sampler_step = generator(self.seed, "sampler step", self.step).random()
        return windows

    def _noise(self, index: Tensor, purpose: str) -> Noise:
        return Noise([(self.seed, purpose, i) for i in index.tolist()], self.device)

    def _regression(self, errors: Tensor, estimates: Tensor, targets: Tensor) -> Tensor:
        """The backbone's own loss, with those against blur."""
        loss = errors.mean()
        if sharpness := self.settings.sharpness:
            for schedule, term in ((sharpness.edges, edge_loss), (sharpness.texture, texture_loss)):
                if weight := value_at(schedule, self.step):
                    loss = loss + weight * term(estimates.flatten(0, 1), targets.flatten(0, 1))
        return loss

    def _frame_pairs(
        self, windows: Windows, prediction: Prediction, true: Tensor, rows: Tensor | slice
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For `rows`, (B,k,3,H,W): the estimates, the frames that the model saw before them, and both in the truth."""
        n, true = self.model.context_length, true[rows]
        later = prediction.frames[rows] if self._unrolls else true[:, n:]
        seen = torch.cat([windows.frames[rows, n - 1 : n], later], dim=1)
        return prediction.estimates[rows], seen[:, :-1], true[:, n:], true[:, n - 1 : -1]

    def _anchored_loss(self, windows: Windows, prediction: Prediction, true: Tensor, rows: Tensor | slice) -> Tensor:
        """The mean over `rows`, whose targets are what should follow their context."""
        targets = true[rows, self.model.context_length :]
        loss = self._regression(prediction.errors[rows], prediction.estimates[rows], targets)
        if not self._wants_estimates:
            return loss
        frames = [part.flatten(0, 1) for part in self._frame_pairs(windows, prediction, true, rows)]
        for method in attached(self.model).values():
            loss = loss + method.penalty(*frames)
        return loss

    def _dynamics_loss(self, batch: dict[str, Tensor], true: Tensor) -> Tensor:
        windows, index = self._windows(batch, true), batch["index"]
        prediction = self.model.predict(windows, self._noise(index, "noise"), self._unrolls)
        if self.pool:
            self.pool.advance(index, prediction.frames)
        if self.code_pool and prediction.codes is not None:
            self.code_pool.advance(index, prediction.codes)
        if (adrift := windows.adrift) is None:
            return self._anchored_loss(windows, prediction, true, slice(None))
        # Each row counts once, however the batch is split. Every weight takes part in every step, as DDP requires.
        loss = 0 * sum(weight.sum() for weight in weights_of(self.critics, True).values()) + 0 * prediction.errors.sum()
        critic: Any
        if (held := ~adrift).any():
            loss = loss + held.sum() * self._anchored_loss(windows, prediction, true, held)
            pair = prediction.estimates[held], true[held, self.model.context_length :]
            for critic in self.critics.values():
                verdict = critic.anchored(*pair, self._noise(index[held], "critic"), self.step)
                loss = loss + torch.as_tensor(verdict).sum()
        for critic in self.critics.values() if adrift.any() else ():
            estimates, previous, real, real_previous = self._frame_pairs(windows, prediction, true, adrift)
            verdict = critic(estimates, real, self._noise(index[adrift], "critic"), self.step)
            loss = loss + (verdict + critic.penalty(estimates, previous, real, real_previous, self.step)).sum()
        return loss / len(index)

    def _upsampler_loss(self, batch: dict[str, Tensor], true: Tensor) -> Tensor:
        n, k, every = self.model.context_length, self.settings.targets, to_float(batch["full"])
        small, full, noise = true[:, n:], every[:, -k - 1 :], self._noise(batch["index"], "upsampler noise")
        remembered = {}
        if self.clips.full_past > 1:  # memory goes through the true small frames first, as it does through a rollout
            frames, present = torch.cat([to_float(batch["older"]), true[:, :n]], dim=1), batch["present"]
            followers = self.model.followers(
                Past(frames, present, torch.zeros_like(present), batch.get("poses")), noise
            )
            remembered["guides"] = [guide for one in followers if (guide := one.enlarging(every[:, :-k]))]
            for t in range(k):
                steering.guide(followers, batch["actions"][:, n - 1 + t, None])
                steering.remember(followers, small[:, t, None], generated=self._unrolls)
        prediction = self.model.predict_upsampled(small, full, noise, self._unrolls, **remembered)
        return self._regression(prediction.errors, prediction.estimates, full[:, 1:])

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        true = to_float(batch["frames"]).masked_fill(batch["grey"][:, :, None, None, None], 0)
        parts = {"dynamics": self._dynamics_loss, "upsampler": self._upsampler_loss}
        total = torch.stack([loss(batch, true) for name, loss in parts.items() if name in self.settings.parts]).sum()
        self.log("loss", total, prog_bar=True, batch_size=len(true))
        return total

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """A plug-in's weight that the first step does not reach would be saved, and scored, as if it had learned."""
        for part in plug_in_code(self.model) if self.global_step == 0 else ():
            weights = self.model.extensions[part.removeprefix("methods.")].named_parameters() if "." in part else ()
            if idle := [name for name, weight in weights if weight.requires_grad and weight.grad is None]:
                raise UserError(
                    f"{part}: its weight {idle[0]} takes no part in training. Use it in a hook that training calls, in "
                    "every step, or make it a buffer."
                )

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.step >= self.settings.steps:  # the samples never end, and the schedule does
            self.trainer.should_stop = True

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
        if not all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad):
            raise self.diverged("The weights are")

    def diverged(self, subject: str) -> RunError:
        return RunError(
            f"{subject} NaN or infinite at step {self.step}, so the run has stopped. Its last checkpoint and "
            "model/ are untouched. Start from that model in a new out, with a lower train.lr."
        )

    def _stored(self, model: WorldModel) -> dict[str, Tensor]:
        return self.partial.own_tensors(model) if self.partial else model.state_dict()

    def _whole_pool(self, pool: StreamPool) -> Tensor:
        """Every rank must call this."""
        return torch.cat(current_ranks().gather(pool.frames[list(self.plan.places(self.global_rank))].cpu()))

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
        checkpoint.update({key: self._whole_pool(pool) for key, pool in self.pools.items()})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get("base_sha256") != (self.partial and self.partial.base.sha256):
            raise UserError(
                "This checkpoint was trained from another base, or with other weights frozen. Build the module with "
                "the same model.checkpoint, train.trainable and train.lora."
            )
        own = self.state_dict()
        checkpoint["state_dict"].update({key: own[key] for key in self._inherited()})
        for key, pool in self.pools.items():
            pool.frames = checkpoint[key]

    def training_state(self) -> dict[str, Any]:
        """Tensors and plain values that `restore` continues from exactly. Every rank must call this."""
        state = {
            "step": self.step,
            "weights": self._stored(self.model),
            "optimizer": self.trainer.optimizers[0].state_dict(),
            "loss_scale": self.trainer.precision_plugin.state_dict(),
        }
        if self.average is not None:
            state["average"] = self._stored(self.average)
        if self.critics:
            state["critics"] = {name: weight.detach() for name, weight in weights_of(self.critics, True).items()}
            state["frozen_critics"] = frozen_sha256(self.critics)
        return state | {key: self._whole_pool(pool) for key, pool in self.pools.items()}

    def restore(self, state: dict[str, Any]) -> None:
        """Call before `fit`, on a module whose model was built from `state["weights"]`."""
        self.first_step = state["step"]
        self._restored = {key: state[key] for key in ("optimizer", "loss_scale")}
        if self.average is not None and self.partial:
            self.partial.assign(self.average, state["average"])
        elif self.average is not None:
            self.average.load_state_dict(state["average"])
        if self.critics:
            if state["frozen_critics"] != frozen_sha256(self.critics):
                raise UserError(f"methods.{', '.join(self.critics)}: its frozen network has changed. Restore that.")
            self.critics.load_state_dict(state["critics"], strict=False)
        for key, pool in self.pools.items():
            pool.frames = state[key]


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
