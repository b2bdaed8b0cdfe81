from pathlib import Path

from stabletrain.config.schema import Config
from stabletrain.evaluation.protocols.loopnav import protocol
from stabletrain.models.base import WorldModel


class LoopNav(protocol.LoopNav):
    def __init__(self, config: Config, subject: WorldModel | Path) -> None:
        super().__init__(config.data, config.eval, subject)
