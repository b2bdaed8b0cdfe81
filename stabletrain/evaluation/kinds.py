from stabletrain.evaluation.evaluator import Evaluator as build_evaluator  # noqa: F401
from stabletrain.evaluation.setup import check_protocol  # noqa: F401
