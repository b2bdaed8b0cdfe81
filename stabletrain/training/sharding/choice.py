"""Which LightningModule a run gets."""

from stabletrain.config.schema import Config
from stabletrain.models.base import WorldModel
from stabletrain.models.runner import blocks_of
from stabletrain.training.module import FineTuner
from stabletrain.training.sharding.module import ShardedFineTuner
from stabletrain.utils.errors import UserError


def fine_tuner_for(config: Config, model: WorldModel) -> type[FineTuner]:
    """It refuses what `train.strategy=fsdp` cannot do. The `train` section has checked its own settings."""
    if config.train.strategy != "fsdp":
        return FineTuner
    if config.eval.graphs is True:
        raise UserError("eval.graphs: a CUDA graph cannot hold the exchanges of train.strategy=fsdp. Turn it off.")
    config.eval.graphs = False
    if not blocks_of(model):
        raise UserError(
            f"train.strategy=fsdp shards a transformer by block, and {type(model).__name__} names no blocks "
            "(_no_split_modules). Use train.strategy=ddp."
        )
    return ShardedFineTuner
