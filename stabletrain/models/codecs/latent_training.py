"""A batch of training windows through a latent backbone. Pixels are made only when something asks for them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from stabletrain.models import steering
from stabletrain.models.batches import Prediction, Windows
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.models.codecs.context import Context
from stabletrain.utils.randomness import Noise


@dataclass
class _Span:
    """The latent frames that were learned in one call."""

    model: Any
    context: Context
    latents: Tensor
    """Of the context."""
    errors: Tensor
    estimates: Tensor
    levels: Tensor | None
    emitted: Tensor

    @cached_property
    def frames(self) -> Tensor:
        return self.model.codec.decode(self.emitted, after=self.latents).clamp(-1, 1)

    @cached_property
    def next_context(self) -> Context:
        return self.context.followed_by(self.model, self.emitted, self.frames if self.model.reencodes else self.emitted)


class _LatentPrediction(Prediction):
    def __init__(self, spans: list[_Span]) -> None:
        self.spans, self.errors = spans, torch.cat([span.errors for span in spans], dim=1)
        levels = [span.levels for span in spans if span.levels is not None]
        self.levels = torch.cat(levels, dim=1) if levels else None

    @cached_property
    def estimates(self) -> Tensor:  # type: ignore[override]
        return torch.cat([span.model.codec.decode(span.estimates, after=span.latents) for span in self.spans], dim=1)

    @cached_property
    def frames(self) -> Tensor:  # type: ignore[override]
        return torch.cat([span.frames for span in self.spans], dim=1)

    @property
    def denoised(self) -> Tensor:
        return torch.cat([span.estimates for span in self.spans], dim=1)

    @property
    def codes(self) -> Tensor:
        return torch.cat([span.next_context.codes[:, -span.emitted.shape[1] :] for span in self.spans], dim=1)


def _where(rows: Tensor | None, chosen: Tensor | None, otherwise: Tensor) -> Tensor:
    return otherwise if rows is None or chosen is None else torch.where(rows.view(-1, 1, 1, 1, 1), chosen, otherwise)


@torch.no_grad()
def _sampled(model: Any, given: Conditions, noise: Noise) -> Tensor:
    # Autocast would keep the weights that it casts here, without gradients, and use them for the loss.
    with torch.autocast(given.context.device.type, enabled=False):
        return model.sample(model.prepare(given), noise)[:, None]


def predict_latents(model: Any, windows: Windows, noise: Noise, unroll: bool) -> Prediction:
    """`WorldModel.predict` for a `LatentModel`.

    Without `unroll`, `learn` gets all targets at once. With it, it gets one latent frame at a time, and its estimate
    joins the context. Rows that are `sampled` go on with what the whole sampler draws, and rows that are adrift
    denoise that in place of their target.
    """
    codec, length, stride = model.codec, windows.known or model.context_length, model.codec.stride
    codes = model.encode(windows.frames) if windows.codes is None else windows.codes
    n = 1 + (length - 1) // stride
    context, true = Context(codes[:, :n], windows.frames[:, :length]), codec.draw(codes[:, n:], noise.branch("codec"))
    own = torch.zeros_like(codes[:, :n, 0, 0, 0], dtype=torch.bool) if windows.own is None else windows.own[:, ::stride]
    embedded = model.hooked_actions(model.embed(windows.actions), windows)
    first_action = torch.zeros_like(windows.actions[:, :1]) if windows.before is None else windows.before
    into = torch.cat([first_action, windows.actions * ~windows.inverse[..., None]], dim=1)  # each frame's action
    followers, history = model.followers(windows.past, noise), context.codes
    samples = windows.sampled is not None and bool(windows.sampled.any())
    goes_on_alone, count = unroll or samples, true.shape[1]
    span = 1 if goes_on_alone or windows.seen or any(hook.has("alter_context") for hook in model.hooks()) else count
    spans: list[_Span] = []
    for first in range(0, count, span):
        guides = []
        for t in range(first, first + span):
            start = length + t * stride  # the first frame of target t
            if t and (t > first or not goes_on_alone):
                steering.remember(followers, windows.frames[:, start - stride : start], generated=False)
            guides.append([one.guide_latent(windows.actions[:, start - 1 : start - 1 + stride]) for one in followers])
        steps: Any = slice(None), slice(first * stride, length - 1 + (first + span) * stride)
        drew, before = own[:, -n:], into[:, first * stride, None]
        if windows.seen:  # each chosen frame keeps the action that led to it
            rows, places = model.chosen_in(windows, length + first)
            context, drew = Context(history[rows, places], context.frames), own[rows, places]
            steps, before = (rows, torch.cat([places[:, 1:] - 1, places[:, -1:]], dim=1)), into[rows, places[:, :1]]
        latents = codec.draw(context.codes, noise.branch("codec"))
        given = Conditions(
            steering.altered(model.hooks(), latents, noise),
            drew,
            windows.actions[steps],
            windows.inverse[steps],
            embedded[steps],
            guides,
            before,
        )
        drawn = _sampled(model, given, noise.branch("sampler")) if samples else None
        targets = _where(windows.adrift, drawn, true[:, first : first + span])
        errors, estimates, *levels = model.learn(targets, given, noise)
        emitted = _where(windows.sampled, drawn, estimates.detach().float())
        spans.append(_Span(model, context, latents, errors, estimates, levels[0] if levels else None, emitted))
        if first + span < count:
            if goes_on_alone and followers:
                steering.remember(followers, spans[-1].frames, generated=True)
            following = codes[:, first + 1 : first + 1 + n]
            context = spans[-1].next_context if goes_on_alone else Context(following, context.frames)
            history = torch.cat([history, context.codes[:, -1:]], dim=1)
            own = torch.cat([own, torch.full_like(own[:, :1], goes_on_alone)], dim=1)
    return _LatentPrediction(spans)
