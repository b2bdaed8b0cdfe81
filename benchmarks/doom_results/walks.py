"""How a model's frame looks after a recorded walk forward, beside the true one."""

import numpy as np
import torch

from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.protocols.recorded import recorded_trial
from stabletrain.evaluation.protocols.starts import choose_starts
from stabletrain.evaluation.sources.rollouts import Rollouts
from stabletrain.metrics.dino import Dino
from stabletrain.metrics.kid import kid
from stabletrain.models.base import WorldModel
from stabletrain.utils.pixels import to_float

STEPS, FORWARD, FAR = 16, 10, 120  # a walk has so many steps, at least so many with W held, and covers these map units


@torch.no_grad()
def walk(model: WorldModel, evaluator: Evaluator) -> dict:
    """KID, LPIPS and the share of the true detail, of the last frames. `still` is the first frame's in their place."""
    footage, settings, store = evaluator.footage, evaluator.settings, evaluator.dataset.store

    def is_walk(episode: int, at: int) -> bool:
        poses, held = store.poses(episode), footage.actions(episode, at, STEPS)[:, footage.space.names.index("w")]
        return len(held) == STEPS and held.sum() >= FORWARD and np.hypot(*(poses[at + STEPS] - poses[at])[:2]) >= FAR

    starts = choose_starts(store, footage.episodes, settings, is_walk, at_rest=False)[0]
    trials = [recorded_trial(footage, start, STEPS) for start in starts]
    drawn = torch.stack([*Rollouts("walks", model, footage, starts, settings).draw(trials)]).to(model.device)
    true = torch.stack([trial.recorded for trial in trials]).to(model.device)
    dino, truth = Dino(settings.dino).to(model.device), to_float(true[:, -1])
    groups = [start.episode for start in starts]

    def measured(frames: torch.Tensor) -> dict:
        ours, theirs = (
            checks.look(own)[:, checks.LOOKS.index("detail")].exp().mean().item() for own in (frames, truth)
        )
        return {
            "kid": kid(*(dino.class_tokens(own)[:, None].cpu().numpy() for own in (frames, truth)), groups),
            "lpips": evaluator.distances["lpips"].to(model.device)(frames, truth).mean().item(),
            "detail": float(ours / theirs),
        }

    return {"drawn": measured(to_float(drawn[:, -1])), "still": measured(to_float(true[:, 0]))}
