"""What a training step minimises: from a batch of samples, through the model and its methods, to a loss."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stabletrain.config.schedules import value_at
from stabletrain.config.training import TrainSettings
from stabletrain.data.windows import Clips
from stabletrain.methods import attached
from stabletrain.models import steering
from stabletrain.models.base import WorldModel
from stabletrain.models.batches import Prediction, Windows
from stabletrain.models.enlarging import full_frames_wanted
from stabletrain.models.extension import Past
from stabletrain.models.frame_by_frame import FrameModel
from stabletrain.training.critics import weights_of
from stabletrain.training.losses import edge_loss, texture_loss
from stabletrain.training.streams import CODES, PIXELS, Streams
from stabletrain.utils.devices import CPU, channels_last, send
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import to_float
from stabletrain.utils.randomness import CounterNoise, Noise, generator

Batch = dict[str, Any]
Rows = Tensor | slice
_PREFIXES = {"dynamics": "", "upsampler": "upsampler_"}
_ON_HOST = ("index", "adrift", "age", "present")


def with_host_copies(batch: Batch) -> Batch:
    """Call it before a batch goes to a GPU. What decides keys and shapes then need not be read back from there."""
    return batch | {"host": {name: batch[name].cpu().numpy() for name in _ON_HOST if name in batch}}


def _true_frames(batch: Batch) -> Tensor:
    return to_float(batch["frames"]).masked_fill(batch["grey"][:, :, None, None, None], 0)


class Objective:
    """It tells `clips` what to load. Its state is in `streams` and `critics`."""

    def __init__(self, model: WorldModel, clips: Clips, train: TrainSettings, seed: int) -> None:
        self.model, self.clips, self.train, self.seed, self.step = model, clips, train, seed, 0
        methods = attached(model) if "dynamics" in train.parts else {}
        longs = {long for method in methods.values() if (long := method.long_streams())}
        critics = {name: critic for name, method in methods.items() if (critic := method.critic(seed, clips))}
        if len(longs) > 1:
            raise UserError(
                "Two of the methods ask for different `long_streams`, and a run has one kind. Turn one off."
            )
        if critics and not longs:
            raise UserError(f"methods.{min(critics)} has a `critic`, which judges only `long_streams`. Give it those.")
        self.long, self.critics = next(iter(longs), None), channels_last(nn.ModuleDict(critics))

        # A backbone that encodes each frame alone can do without pixels, unless something else looks at them.
        grey = model.encode(torch.zeros(1, 1, 3, *model.frame_size)) if model.encodes_frames_alone else None
        looks = any(method.reads_pixels or method.follows for method in methods.values())
        self._grey_code, self._has_pixels = grey, grey is None or bool(train.sharpness or critics or looks)
        clips.with_pixels = self._has_pixels or clips.codes is None
        clips.full_past = full_frames_wanted(model, clips.past)
        self.streams = None
        if train.contexts == "pool" or self.long:
            size, shape = model.frame_size if self._has_pixels else (0, 0), None if grey is None else grey.shape[2:]
            longest = self.long.length if self.long else 0
            self.streams = Streams(train, model.context_length, clips.past, longest, size, shape)
        # Whether a prediction is context for the later targets of its window, as it must be in a stream.
        self._unrolls = train.contexts == "unroll" or (self.streams is not None and train.targets > 1)
        hooks = (
            "loss",
            "penalty",
            "alter_batch",
            "alter_context",
            "follow",
        )  # through which gradients may join the targets
        joined = train.sharpness or self.long or any(method.has(*hooks) for method in methods.values())
        self.separable = type(model).predict is FrameModel.predict and "dynamics" in train.parts and not joined
        """Whether each target's gradient can be taken alone."""
        self.terms: dict[str, Tensor] = {}
        """The methods' own parts of the latest loss."""
        sharpened = ("denoising", "edges", "texture") if train.sharpness else ("denoising",)
        names = [prefix + term for part, prefix in _PREFIXES.items() if part in train.parts for term in sharpened]
        names += [f"{name}_penalty" for name, method in attached(model).items() if method.has("penalty")]
        self._part_names, self._parts = names + ["critics"] * bool(critics), dict[str, Tensor]()
        self.noise_kind: type[Noise] = CounterNoise
        self.observed: dict[str, list[Tensor]] = {}

    def __call__(self, batch: Batch, step: int, backward: Callable[[Tensor], None] | None = None) -> Tensor:
        """The loss. `backward` may be given parts of it early, to free them. They then add only their value to it."""
        self.step, self.terms, self._backward = step, {}, backward if self.separable else None
        self._parts, batch = {}, batch if "host" in batch else with_host_copies(batch)
        true = _true_frames(batch)
        parts = {"dynamics": self._dynamics_loss, "upsampler": self._upsampler_loss}
        losses = [loss(batch, true) for name, loss in parts.items() if name in self.train.parts]
        return torch.stack([*losses, *self.terms.values()]).sum()

    @property
    def logged(self) -> dict[str, Tensor]:
        """Each term of the latest loss, if it has several. They add up to it, and every batch has the same names."""
        if len(self._part_names) + len(self.terms) < 2:
            return {}
        none = torch.zeros((), device=self.model.device)
        return {name: self._parts.get(name, none) for name in self._part_names} | self.terms

    def _noted(self, name: str, term: Any, share: float) -> Any:
        """`term` counts in the loss by that `share`."""
        if isinstance(term, Tensor):
            self._parts[name] = self._parts.get(name, 0) + share * term.detach().float()
        return term

    @torch.no_grad()
    def plain_errors(self, model: WorldModel, batch: Batch) -> Tensor:
        """Each row's error by the backbone's own loss, for another copy of the model, and with real contexts."""
        plain, batch = copy.copy(self), with_host_copies(batch)
        plain.model, plain.streams, plain._backward = model, None, None
        windows = plain._windows(batch, _true_frames(batch))
        return model.predict(windows, self._noise(batch["host"]["index"], "held out"), False).errors.flatten(1).mean(1)

    def finish_step(self, gather: Any) -> None:
        """Hand each method what it has observed. `gather` joins the rows of all ranks, which must all call this."""
        for name, observed in self.observed.items():
            attached(self.model)[name].update(gather(torch.cat(observed)))
        self.observed = {}

    def _noise(self, index: np.ndarray, purpose: str, device: torch.device | None = None) -> Noise:
        return self.noise_kind([(self.seed, purpose, i) for i in index.tolist()], device or self.model.device)

    def _codes(self, batch: Batch, frames: Tensor, true: Tensor) -> Tensor | None:
        if self._grey_code is None:
            return self.model.encode(frames)
        codes: Any = batch["codes"] if "codes" in batch else self.model.encode(true)
        codes = torch.where(batch["grey"][:, :, None, None, None], self._grey_code.to(codes), codes)
        return self.streams.substitute(CODES, codes, batch["index"], batch["age"]) if self.streams else codes

    def _windows(self, batch: Batch, true: Tensor) -> Windows:
        """With the model's own frames in place of the true ones, as far as each stream has run."""
        length, known = true.shape[1], true.shape[1] - self.train.targets
        frames = torch.cat([to_float(batch["older"]), true], dim=1) if "older" in batch else true
        frames = frames if self._has_pixels else frames[..., :0, :0]
        age = batch.get("age", torch.zeros_like(batch["index"]))
        if self.streams:
            frames = self.streams.substitute(PIXELS, frames, batch["index"], age)
        count = frames.shape[1] - self.train.targets
        own = torch.arange(count, device=age.device) >= count - age[:, None]
        past = Past(frames[:, :count], batch["present"], own, batch.get("poses")) if "older" in batch else None
        frames, seen = frames[:, -length:], None
        if self.model.chooser:  # as many as a rollout might have behind it: its own, and some real ones
            spare, host = known - self.model.context_length, batch["host"]
            real = (self._noise(host["index"], "seen", CPU).uniform() * (spare + 1)).long().numpy()
            present = host["present"][:, -known:].sum(axis=1)
            seen = np.minimum(known - spare + host.get("age", 0) + real, present).clip(min=known - spare).tolist()
        backward, targets = self._backward, self.train.targets
        whole_sampler = self.train.pool.whole_sampler
        return Windows(
            frames,
            batch["actions"],
            batch["inverse"],
            sampled=batch.get("sampled"),
            past=past,
            adrift=batch.get("adrift"),
            sampler_step=generator(self.seed, "sampler step", self.step).random() if whole_sampler else None,
            codes=self._codes(batch, frames, true),
            own=own[:, -known:],
            before=batch["before"],
            channels=self.model.latent_channels,
            known=known,
            seen=seen,
            release=(lambda errors: backward(errors.mean() / targets)) if backward else None,
        )

    def _dynamics_loss(self, batch: Batch, true: Tensor) -> Tensor:
        windows, index, methods = self._windows(batch, true), batch["host"]["index"], attached(self.model)
        for name, method in methods.items():
            windows = method.alter_batch(windows, self._noise(index, name)) if method.has("alter_batch") else windows
        with self.model.runner.casting_once() if self._backward else nullcontext():
            prediction = self.model.predict(windows, self._noise(index, "noise"), self._unrolls)
        if self.streams:
            self.streams.advance(batch["index"], prediction)
        for name, method in methods.items():
            self.terms |= {f"{name}_{term}": value.mean() for term, value in method.loss(windows, prediction).items()}
            if method.has("observe"):
                self.observed.setdefault(name, []).append(method.observe(windows, prediction).detach())
        if windows.adrift is None:
            return self._anchored_loss(windows, prediction, true, slice(None))
        return self._judged_loss(windows, prediction, true, index, batch["host"]["adrift"])

    def _regression(
        self, errors: Tensor, prediction: Prediction, targets: Tensor, rows: Rows, prefix: str = ""
    ) -> Tensor:
        """The backbone's own loss, with those against blur."""
        share = len(errors) / len(prediction.errors)
        loss = self._noted(f"{prefix}denoising", errors.mean(), share)
        if sharpness := self.train.sharpness:
            estimates = prediction.estimates[rows]
            for name, term in (("edges", edge_loss), ("texture", texture_loss)):
                if weight := value_at(getattr(sharpness, name), self.step):
                    own = weight * term(estimates.flatten(0, 1), targets.flatten(0, 1))
                    loss = loss + self._noted(prefix + name, own, share)
        return loss

    def _frame_pairs(
        self, windows: Windows, prediction: Prediction, true: Tensor, rows: Rows
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For `rows`, (B,k,3,H,W): the estimates, the frames that the model saw before them, and both in the truth."""
        n, true = windows.known, true[rows]
        later = prediction.frames[rows] if self._unrolls and self.train.targets > 1 else true[:, n:]
        seen = torch.cat([windows.frames[rows, n - 1 : n], later], dim=1)
        return prediction.estimates[rows], seen[:, :-1], true[:, n:], true[:, n - 1 : -1]

    def _anchored_loss(self, windows: Windows, prediction: Prediction, true: Tensor, rows: Rows) -> Tensor:
        """The mean over `rows`, whose targets are what should follow their context."""
        loss = self._regression(prediction.errors[rows], prediction, true[rows, windows.known :], rows)
        for name, method in attached(self.model).items():
            if method.has("penalty"):
                pairs = self._frame_pairs(windows, prediction, true, rows)
                penalty = method.penalty(*(part.flatten(0, 1) for part in pairs))
                loss = loss + self._noted(f"{name}_penalty", penalty, len(pairs[0]) / len(true))
        return loss

    def _judged_loss(
        self, windows: Windows, prediction: Prediction, true: Tensor, index: np.ndarray, adrift: np.ndarray
    ) -> Tensor:
        """Rows that are `adrift` have no targets, and only the critics judge them."""
        # Each row counts once, however the batch is split. Every weight takes part in every step, as DDP requires.
        loss = 0 * sum(weight.sum() for weight in weights_of(self.critics, True).values()) + 0 * prediction.errors.sum()
        critic: Any
        held, loose = (send(torch.from_numpy(np.flatnonzero(rows)), true.device) for rows in (~adrift, adrift))
        if len(held):
            loss = loss + len(held) * self._anchored_loss(windows, prediction, true, held)
            for critic in self.critics.values():
                pair = prediction.estimates[held], true[held, windows.known :]
                verdict = critic.anchored(*pair, self._noise(index[~adrift], "critic"), self.step)
                loss = loss + self._noted("critics", torch.as_tensor(verdict).sum(), 1 / len(index))
        for critic in self.critics.values() if len(loose) else ():
            estimates, previous, real, real_previous = self._frame_pairs(windows, prediction, true, loose)
            verdict = critic(estimates, real, self._noise(index[adrift], "critic"), self.step)
            verdict = verdict + critic.penalty(estimates, previous, real, real_previous, self.step)
            loss = loss + self._noted("critics", verdict.sum(), 1 / len(index))
        return loss / len(index)

    def _upsampler_loss(self, batch: Batch, true: Tensor) -> Tensor:
        k, every = self.train.targets, to_float(batch["full"])
        n, noise = true.shape[1] - k, self._noise(batch["host"]["index"], "upsampler noise")
        small, full, remembered = true[:, n:], every[:, -k - 1 :], {}
        if self.clips.full_past > 1:  # a follower goes through the true small frames first, as through a rollout
            frames, present = torch.cat([to_float(batch["older"]), true[:, :n]], dim=1), batch["present"]
            past = Past(frames, present, torch.zeros_like(present), batch.get("poses"))
            followers = self.model.followers(past, noise)
            remembered["guides"] = [guide for one in followers if (guide := one.enlarging(every[:, :-k]))]
            for t in range(k):
                steering.guide(followers, batch["actions"][:, n - 1 + t, None])
                steering.remember(followers, small[:, t, None], generated=self._unrolls)
        prediction = self.model.predict_upsampled(small, full, noise, self._unrolls, **remembered)
        return self._regression(prediction.errors, prediction, full[:, 1:], slice(None), _PREFIXES["upsampler"])
