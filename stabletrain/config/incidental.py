"""The settings that change speed, logging or where things lie, and no result."""

INCIDENTAL = (
    "out",
    "wandb",
    *(f"train.{key}" for key in ("devices", "strategy", "accelerator", "max_device_batch", "workers")),
    *(f"train.{key}" for key in ("save_every", "keep", "log_every", "compile", "checkpoint_activations")),
    "model.base",  # the checkpoint holds its hash
    "data.in_place",
    "data.split_version",  # the data's fingerprint holds the split
    "eval.batch_size",
    "eval.graphs",
    "eval.loop.name",
    "eval.fvd.weights",  # only one file is ever accepted
    "methods.drift.features",  # the checkpoint holds its hash
)


def is_incidental(key: str) -> bool:
    """`key` is dotted, as in `wandb.mode`."""
    return any(f"{key}.".startswith(f"{name}.") for name in INCIDENTAL)
