"""IRP: a rewound step keeps its action, and looks it up in a second, learned table."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import InversePredictionSettings
from stabletrain.data.windows import Rewinding
from stabletrain.methods.base import Method, register_method
from stabletrain.models.base import WorldModel
from stabletrain.utils.randomness import Noise


@register_method("inverse_prediction", InversePredictionSettings)
class InversePrediction(Method):
    by_action = ("table",)

    def __init__(self, model: WorldModel, settings: InversePredictionSettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        ordinary = model.action_table.detach()
        if settings.init == "random":
            start = Noise([(seed, "inverse table")], ordinary.device).normal(*ordinary.shape)[0]
        else:
            start = ordinary.clone() if settings.init == "copy" else torch.zeros_like(ordinary)
        self.table = nn.Parameter(start)

    def rewinding(self, space: ActionSpace) -> Rewinding:
        return Rewinding("inverse_prediction", self.settings.share, by_inverse_actions=False)

    def embed_actions(self, embedded: Tensor, actions: Tensor, inverse: Tensor) -> Tensor:
        # Always look up both: DDP fails on a step that leaves a parameter out of the graph.
        return torch.where(inverse[..., None], actions @ self.table, embedded)

    def findings(self, model: WorldModel) -> dict[str, Any]:
        if not model.action_space.opposites:
            return {}
        names, cosines = self.similarity(model)
        words = {
            "title": "Inverse embeddings",
            "text": "If inverse prediction has worked, each action resembles the inverse of its opposite.",
            "x_label": "inverse embedding",
            "y_label": "ordinary embedding",
        }
        return {"inverse_similarity": words | {"rows": names, "columns": names, "values": cosines.tolist()}}

    @torch.no_grad()
    def similarity(self, model: WorldModel) -> tuple[list[str], Tensor]:
        """The paper's Figure 7: cosines of ordinary (rows) with inverse (columns) embeddings.

        It covers the actions that have opposites.
        """
        space = model.action_space
        names = [name for pair in space.opposites for name in pair]
        rows = [space.names.index(name) for name in names]
        return names, (F.normalize(model.action_table[rows]) @ F.normalize(self.table[rows]).T).cpu()
