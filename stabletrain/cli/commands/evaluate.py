"""`stabletrain evaluate`."""

from pathlib import Path

from stabletrain.cli.arguments import Model, Settings


def evaluate(model: Model, settings: Settings = None) -> None:
    """Score a model's World Stability on held-out loops or, with eval.protocol=replay, on recorded play."""
    from stabletrain.cli.paths import check_paths
    from stabletrain.config.resolve import parse_overrides, validate
    from stabletrain.config.schema import Config

    overrides = parse_overrides(settings or [])
    check_paths(validate(Config, overrides), [model])
    from stabletrain.evaluation.saved_models import evaluation_config, score_saved_model
    from stabletrain.report.run_page import write_evaluation
    from stabletrain.storage.run_folders import output_folder

    config = evaluation_config(model, overrides)
    out = output_folder(config.out or "", "evaluate")
    write_evaluation(out, "evaluate", config, Path(model).name or model, score_saved_model(config))
