"""Rollouts of a latent backbone, which take and give pixels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stabletrain.models import steering
from stabletrain.models.base import World
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.models.codecs.context import Context
from stabletrain.utils.randomness import Noise


@dataclass
class _Draft:
    plan: Tensor
    """The actions that it was drawn for."""
    latent: Tensor
    frames: Tensor


class LatentWorld(World):
    """A latent frame needs the actions of all its frames at once. Where they are not yet known, the last is taken to
    be held, and the latent is drawn again, from the same noise, if another comes."""

    def __init__(self, model: Any, frames: Tensor, actions: Tensor, noise: Noise) -> None:
        """`model` is a `LatentModel`."""
        self.model, self.noise, self.stride = model, noise, model.codec.stride
        frames = frames if model.chooser else frames[:, -model.context_length :]
        self.context = Context(model.encode(frames), frames)
        self.before: Tensor | None = None
        # For a method that chooses the context: every frame's code, and the action that led to it.
        self._history = list(zip(self.context.codes.unbind(1), [None, *actions.unbind(1)], strict=False))
        self._keep_actions(actions)
        self.taken, self.finished = actions[:, :0], 0
        self.draft: _Draft | None = None

    def _keep_actions(self, actions: Tensor) -> None:
        """Of all up to the newest frame, those within the context and the one before it."""
        dropped = max(0, actions.shape[1] + 1 - self.model.context_length)
        self.between = actions[:, dropped:]
        if dropped:
            self.before = actions[:, dropped - 1 : dropped]
        if self.model.chooser and len(self._history) > self.model.context_length:
            codes, (before, *between) = zip(
                *(self._history[t] for t in self.model.chosen(len(self._history))), strict=True
            )
            self.context = Context(torch.stack(codes, dim=1), self.context.frames)
            self.between = torch.stack(between, dim=1) if between else self.between
            self.before = None if before is None else before[:, None]

    def _noise(self, purpose: str) -> Noise:
        return Noise([(*key, self.finished, purpose) for key in self.noise.keys], self.noise.device)

    def _draw(self, plan: Tensor) -> _Draft:
        model, extra = self.model, self._noise("revise")
        for follower in self.followers if self.draft else ():
            follower.retract()
        context, actions = (
            model.codec.draw(self.context.codes, self._noise("codec")),
            torch.cat([self.between, plan], 1),
        )
        own, inverse = (torch.zeros(x.shape[:2], dtype=torch.bool, device=x.device) for x in (context, actions))
        guides = [[follower.guide_latent(plan) for follower in self.followers]]
        steer = steering.steer(model.hooks(), self._noise("denoise"))
        given = model.prepare(
            Conditions(
                steering.altered(model.hooks(), context, self._noise("context")),
                own,
                actions,
                inverse,
                model.embed(actions),
                guides,
                self.before,
                steer,
            )
        )
        latent = model.sample(given, self._noise("sampler"))
        for extension in model.hooks():
            latent = extension.revise(latent, lambda x, sigma: model.sample(given, extra, (x, sigma)), extra)
        return _Draft(plan, latent[:, None], model.codec.decode(latent[:, None], after=context).clamp(-1, 1))

    def _finish(self, draft: _Draft) -> None:
        steering.remember(self.followers, draft.frames, generated=True)
        self.context = self.context.followed_by(self.model, draft.latent, draft.frames)
        if self.model.chooser:
            self._history.append((self.context.codes[:, -1], draft.plan[:, 0]))
        self._keep_actions(torch.cat([self.between, draft.plan], dim=1))
        self.taken, self.draft, self.finished = self.taken[:, :0], None, self.finished + 1

    @torch.no_grad()
    def _next_frame(self, coming: Tensor) -> Tensor:
        """The frame, as floats, that the first of the `coming` actions leads to."""
        if self.draft and self.taken.shape[1] == self.stride:
            self._finish(self.draft)
        shown, known = self.taken.shape[1], torch.cat([self.taken, coming[:, : self.stride]], dim=1)
        plan = known[:, torch.arange(self.stride).clamp(max=known.shape[1] - 1)]
        if not (self.draft and torch.equal(plan, self.draft.plan)):
            self.draft = self._draw(plan)
        self.taken = known[:, : shown + 1]
        return self.draft.frames[:, shown]

    def step(self, action: Any) -> Tensor:
        return self.run(self.model.step_actions(action, len(self.between))[:, None])[:, 0]

    def run(self, actions: Tensor) -> Tensor:
        frames = (self._next_frame(actions[:, t:]) for t in range(actions.shape[1]))
        return torch.stack([self.model.to_pixels(frame) for frame in frames], dim=1)
