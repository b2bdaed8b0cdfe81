from .config.actions import ActionSpace as ActionSpace
from .config.fields import Settings as Settings
from .config.model import ModelSettings as ModelSettings
from .data.readers import register_reader as register_reader
from .data.store import Episode as Episode
from .data.store import EpisodeStore as EpisodeStore
from .data.store import Source as Source
from .evaluation.api import evaluate as evaluate
from .evaluation.sources.videos import score as score
from .loading import load as load
from .methods.base import Method as Method
from .methods.base import register_method as register_method
from .metrics.distance import Distance as Distance
from .metrics.distance import register_distance as register_distance
from .metrics.stability import ws_score as ws_score
from .models.backbone import register_backbone as register_backbone
from .models.base import WorldModel as WorldModel
from .models.frame_by_frame import FrameModel as FrameModel
from .play.environment import WorldEnv as WorldEnv
from .play.environment import WorldVectorEnv as WorldVectorEnv
from .training.api import components as components
from .training.api import train as train
from .training.callbacks.world_stability import WorldStability as WorldStability
from .utils.errors import UserError as UserError
from .utils.randomness import Noise as Noise

__version__: str
