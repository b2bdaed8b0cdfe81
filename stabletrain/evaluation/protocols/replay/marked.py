"""Replaying clips that mark where their past ends, as MIND's do. Each has its own past and future."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from stabletrain.config.evaluation import EvalSettings
from stabletrain.evaluation.protocols.base import Measured, Trial
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.replay.measuring import Replays
from stabletrain.evaluation.protocols.starts import Start, describe_starts
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.run import Job, Source
from stabletrain.metrics.distance import Distance
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import generator


def _last_given(footage: Footage, episode: int) -> int:
    store = footage.store
    if "marks" not in store.details:
        raise UserError("This protocol is for clips with a marked past, such as MIND's. Use eval.protocol=replay.")
    name, length = store.index[episode]["name"], store.lengths[episode]
    if not 0 < (mark := (store.details["marks"].get(name) or 0) - store.first_frame) < length:
        raise UserError(f"{name} has no mark_time between two frames. Move it away, or use eval.protocol=replay.")
    return mark - 1


class MarkedReplays(Replays):
    """Scores cover each clip's whole future. Curves and kept videos end with the shortest, which is the length."""

    def __init__(self, footage: Footage, settings: EvalSettings, distances: dict[str, Distance]) -> None:
        chosen = generator(settings.seed, "starts").permutation(footage.episodes)[: settings.episodes]
        self.footage, self.starts, self.futures, self._cut = footage, list[Start](), list[int](), 0
        for number, episode in enumerate(sorted(chosen.tolist())):
            position, seed = _last_given(footage, episode), generator(settings.seed, "loop", number).integers(2**31)
            future = int(footage.store.lengths[episode]) - position - 1
            self.starts.append(Start(number, episode, position, min(settings.context, position + 1), int(seed)))
            self.futures.append(min(future, settings.length[0]))
            self._cut += future > settings.length[0] or position >= settings.context
        super().__init__(settings, distances, footage.origins(self.starts), footage.overlay)
        self.lengths = [min(self.futures)]

    def describe(self) -> dict[str, Any]:
        starts = describe_starts(self.footage.store, self.starts, "marked", self.settings)
        own = {"episodes": len(self.starts), "replay": {"futures": self.futures}, "resolution": self.footage.size}
        return starts | own | super().describe()

    def kind(self, index: int) -> tuple[int, ...]:
        return *super().kind(index), self.futures[index]

    def trial(self, number: int, length: int) -> Trial:
        return super().trial(number, self.futures[number])

    def measure(self, indices: Sequence[int], source: Source[Trial], device: torch.device) -> list[Measured]:
        measured, steps = super().measure(indices, source, device), self.lengths[0]
        for one in measured:
            one.curves = {name: curve[:steps] for name, curve in one.curves.items()}
            one.video = None if one.video is None else one.video[: steps + 1].copy()
        return measured

    def result(self, source: Source[Trial], job: Job, split: str, model: dict[str, Any]) -> Result:
        result, steps = super().result(source, job, split, model), self.lengths[0]
        result.recorded = {number: video[: steps + 1] for number, video in result.recorded.items()}
        result.record["loop"]["out"] = steps
        return result

    def caveats(self, context_length: int) -> Iterator[str]:
        yield (
            "These are replay errors, at the model's size and with a small shift forgiven. They do not compare with "
            "MIND's published figures, which are taken at 720×1280 with none."
        )
        if len(self.starts) < len(self.footage.episodes):
            yield f"Only {len(self.starts)} of the {len(self.footage.episodes)} clips are scored (eval.episodes)."
        if self._cut:
            yield f"eval.context or eval.length cuts the marked past or future of {self._cut} clips short."
        if {"1st_data", "3rd_data"} <= {part for origin in self.origins for part in origin["episode"].split("/")}:
            yield "First-person and third-person clips are pooled. For one kind, give its folder as data.path."
        yield from super().caveats(context_length)
