"""A base for backbones that draw one frame at a time from the last few. It runs the loops, so they need not."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stabletrain.models import steering
from stabletrain.models.base import World, WorldModel, checked_frames
from stabletrain.models.batches import Prediction, Windows
from stabletrain.models.capabilities import ActionTable, AnyContext
from stabletrain.models.extension import Guidance, Replayable
from stabletrain.utils.randomness import Noise

Learned = tuple[Tensor, Tensor, Tensor] | tuple[Tensor, Tensor, Tensor, Tensor]
"""For one target: each row's error (B,), its estimate with gradients, the frame as a rollout would emit it, and perhaps
its noise level σ (B,)."""


@dataclass
class Given:
    """All that a frame is drawn from."""

    context: Tensor
    """(B, n, 3, H, W) in [-1, 1], oldest first."""
    actions: Tensor
    """Embedded, (B, n, D). Action i is taken at context frame i, so the last one leads to the new frame."""
    guidance: Sequence[Guidance]
    """Empty unless the backbone is `Guided`."""
    steer: steering.Steer | None = None
    """None unless the backbone is `Steerable`."""


def stacked(targets: Sequence[Learned]) -> Prediction:
    return Prediction(*(torch.stack(column, dim=1) for column in zip(*targets, strict=True)))


class FrameModel(WorldModel, ActionTable, AnyContext):
    """A subclass has `context_length`, `action_table`, `learn` and `sample`."""

    @abstractmethod
    def learn(self, target: Tensor, given: Any, noise: Noise, windows: Windows) -> Learned:
        """Noise and denoise `target` (B,3,H,W). Rows that are `windows.sampled` must be drawn without it."""

    @abstractmethod
    def sample(self, given: Any, noise: Noise, start: tuple[Tensor, float] | None = None) -> Tensor:
        """One frame for each row. Only a `Revising` backbone gets a `start`: a noised frame, and its σ."""

    def prepare(self, given: Given) -> Any:
        """What `learn` and `sample` get as `given`. Override it for work that is needed only once for a frame."""
        return given

    def embed(self, actions: Tensor) -> Tensor:
        """A multi-hot action is the sum of its rows."""
        return actions @ self.action_table

    def predict(self, windows: Windows, noise: Noise, unroll: bool) -> Prediction:
        n, frames = self.context_length, list(windows.frames.unbind(1))
        results: list[Any] = []
        followers = self.followers(windows.past, noise)
        for t in range(windows.known or n, len(frames)):
            if results and windows.release:
                windows.release(results[-1][0])
                results[-1] = [part.detach() for part in results[-1]]
            if not results or windows.release:
                embedded = self.hooked_actions(self.embed(windows.actions), windows)
            if results:
                steering.remember(followers, frames[t - 1][:, None], generated=unroll)
            guidance = steering.guide(followers, windows.actions[:, t - 1 : t])[0]
            if windows.seen is None:
                given = Given(torch.stack(frames[t - n : t], dim=1), embedded[:, t - n : t], guidance)
            else:
                places = self.chosen_in(windows, t)
                given = Given(torch.stack(frames[:t], dim=1)[places], embedded[places], guidance)
            given.context = steering.altered(self.hooks(), given.context, noise)
            results.append(self.learn(frames[t], self.prepare(given), noise, windows))
            if unroll:
                frames[t] = results[-1][2].detach()
        return stacked(results)

    def _start(self, frames: Tensor, actions: Tensor, noise: Noise) -> World:
        return FrameWorld(self, frames, actions, noise)


def _whole_frame(noise: Noise, model: FrameModel, context: Tensor, actions: Tensor, *parts: Any) -> tuple[Tensor, Any]:
    """The frame, and the outcome for the follower, if there is one. `parts` are from its `whole_frame`."""

    def draw(*guidance: Guidance) -> Tensor:
        return model.sample(model.prepare(Given(context, model.embed(actions), guidance)), noise)

    return parts[0](*parts[1:], actions[:, -1], draw) if parts else (draw(), None)


class FrameWorld(World):
    def __init__(self, model: FrameModel, frames: Tensor, actions: Tensor, noise: Noise) -> None:
        self.model, self.noise = model, noise
        # The context and the actions within it. If a method chooses the context, they are all that there have been.
        self.frames, self.actions = list(frames.unbind(1)), list(actions.unbind(1))

    def _steered(self, context: Tensor, actions: Tensor) -> Tensor:
        model, extra = self.model, self.noise.branch("revise")
        steer = steering.steer(model.hooks(), self.noise.branch("denoise"))

        def sample(guides: steering.Guides) -> tuple[Tensor, steering.Resample]:
            given = model.prepare(Given(context, model.embed(actions), guides[0], steer))
            return model.sample(given, self.noise)[:, None], lambda x, sigma: model.sample(given, extra, (x, sigma))

        frames = steering.draw(self.followers, model.hooks(), actions[:, -1:], sample, extra)
        steering.remember(self.followers, frames, generated=True)
        return frames[:, 0]

    def _draw(self, context: Tensor, actions: Tensor) -> Tensor:
        """As one graph, unless a method's own Python must run within the frame. Then only its parts are graphs."""
        model, own = self.model, [one for one in self.followers[:1] if isinstance(one, Replayable)]
        is_steered = len(own) < len(self.followers) or any(hook.has("denoise", "revise") for hook in model.hooks())
        if is_steered or not model.runner.replays_on(context.device):
            return self._steered(context, actions)
        parts = own[0].whole_frame() if own else ()
        frame, outcome = model.runner.replayed(_whole_frame, self.noise, model, context, actions, *parts)
        for follower in own:
            follower.take(frame, outcome)
        return frame

    @torch.no_grad()
    def step(self, action: Any) -> Tensor:
        model = self.model
        self.actions.append(model.step_actions(action, len(self.frames[0])))
        places = model.chosen(len(self.frames))
        context, actions = (torch.stack([own[t] for t in places], dim=1) for own in (self.frames, self.actions))
        self.frames.append(self._draw(steering.altered(model.hooks(), context, self.noise), actions))
        if not model.chooser:
            del self.frames[0], self.actions[0]
        return checked_frames(self.frames[-1])
