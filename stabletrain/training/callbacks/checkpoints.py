"""Training checkpoints: `checkpoints/step-N.ckpt`, which hold only tensors and plain values.

The format is our own, so that it does not change with Lightning's loop internals.
"""

import shutil
from pathlib import Path
from typing import Any

import torch

from stabletrain import __version__
from stabletrain.loading import EARLIER, build_model, build_partial, model_config, save_model
from stabletrain.models import kept, partial_weights, shard_files
from stabletrain.models.base import WorldModel
from stabletrain.models.step_files import FORMAT
from stabletrain.storage.outputs import rewriting
from stabletrain.training.callbacks.logging import TrainingLog
from stabletrain.training.callbacks.steps import StepCallback
from stabletrain.training.critics import files_of
from stabletrain.training.launch import current_ranks, write_on_every_rank, write_on_first_rank
from stabletrain.training.module import FineTuner
from stabletrain.utils.errors import UserError
from stabletrain.utils.files import check_format, replacing
from stabletrain.utils.lfs import require_not_lfs_pointer
from stabletrain.utils.terminal import say
from stabletrain.utils.torch_files import is_whole, read_torch_file


def checkpoint_files(out: Path) -> dict[int, Path]:
    """By step, oldest first."""
    found = {path.stem.removeprefix("step-"): path for path in out.glob("checkpoints/step-*.ckpt")}
    return dict(sorted((int(step), path) for step, path in found.items() if step.isdecimal()))


def _read_state(path: Path) -> dict[str, Any] | None:
    """None if it is damaged, or the file of one of its ranks is."""
    require_not_lfs_pointer(path)
    if not is_whole(path):
        return None
    state = read_torch_file(path, "a training checkpoint")
    check_format(path, state.get("format"), shard_files.FORMAT)
    try:
        return shard_files.with_shards(state, path)
    except UserError:
        return None


def newest_checkpoint(
    out: Path, base: str | None = None, sharded: bool = False
) -> tuple[WorldModel, dict[str, Any]] | None:
    """The model and the training state in the newest checkpoint that is undamaged.

    For a partial fine-tune, the state has its `partial`, and `base` is where the base lies if that has moved.
    For a run that goes on `sharded`, the optimizer's state and the pool may be `Pieces`, for each rank to read its own.
    """
    files = list(checkpoint_files(out).values())
    for path in reversed(files):
        if (stored := _read_state(path)) is None:
            say(f"{path} is damaged, so the checkpoint before it is used.")
            continue
        unread = ("optimizer", "pool", "code_pool") if sharded else ()
        state = {key: value if key in unread else shard_files.joined(value) for key, value in stored.items()}
        if partial_weights.is_partial(state["model"]):
            loaded = build_partial(state["model"], state.pop("weights"), path, base)
            return loaded.model, state | {"partial": loaded.partial}
        model = build_model(state["model"], state.pop("weights"), path)
        model.other_parts = state["other_parts"]
        return model, state
    if files:
        raise UserError(f"Every checkpoint in {files[0].parent} is damaged. Restore one, or choose a new out.")
    return None


def step_file_content(module: FineTuner, running_log: dict[str, float]) -> dict[str, Any]:
    """What a checkpoint of this step holds. Every rank must call this."""
    config, partial = model_config(module.model), module.partial
    return module.training_state() | {
        "format": partial_weights.FORMAT if partial else FORMAT,
        "model": partial.describe(config) if partial else config,
        "other_parts": {} if partial else module.model.other_parts,
        "log": running_log,
        "stabletrain": __version__,
    }


def _write(content: dict[str, Any], path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(content, file)


def _write_shards(state: dict[str, Any], path: Path) -> dict[str, Any]:
    """Write each rank's pieces of `state`, and give the content of the step file `path`. Every rank must call this."""
    ranks, (common, own) = current_ranks(), shard_files.split(state)
    # A damaged checkpoint of this step must not come to life with a mixture of old and new pieces.
    write_on_first_rank(str(path), lambda: path.unlink(missing_ok=True))
    write_on_every_rank(str(path), lambda: _write(own, shard_files.shard_file(path, ranks.rank)))
    return common | {"format": shard_files.FORMAT, "ranks": ranks.size}


class Checkpoints(StepCallback):
    """Saves at the first and last step and every `train.save_every`, and brings `model/` up to date."""

    def __init__(self, out: Path, log: TrainingLog, saved_step: int | None) -> None:
        self.out, self.log_state, self.saved_step = out, log.running, saved_step

    def _save_model(self, module: FineTuner) -> None:
        """Every rank must call this."""
        model, folder, critics = module.world_model, self.out / "model", files_of(module.critics)

        def write() -> None:
            with rewriting(self.out, "model/config.json"):
                save_model(model, folder, partial=module.partial, beside=critics, in_run=True)

        write_on_first_rank("the model", write)

    def _prune(self, step: int, keep: int) -> None:
        # Later ones can only be damaged ones that a resume passed over.
        earlier = [file for at, file in checkpoint_files(self.out).items() if at <= step]
        for old in earlier[:-keep]:
            old.unlink()
        needed = {shard_files.shard_folder(file) for file in checkpoint_files(self.out).values()}
        for folder in set(self.out.glob("checkpoints/step-*.shards")) - needed:
            if folder.stem.removeprefix("step-").isdecimal():  # any other is the user's copy
                shutil.rmtree(folder)

    def _keep_inputs(self, model: WorldModel, module: FineTuner) -> None:
        kept.keep_base(model, module.partial, self.out)
        kept.keep_autoencoder(model, self.out / kept.AUTOENCODER)

    def _keep_earlier_models(self) -> None:
        """Partial runs of the first release have no copy of their base, which may be this run as it is now."""
        step_file = checkpoint_files(self.out)[self.saved_step or 0]
        if (self.out / EARLIER).exists() or "stabletrain" in torch.load(step_file, "cpu", weights_only=True, mmap=True):
            return
        with replacing(self.out / EARLIER) as new:
            new.mkdir()
            for folder in (*self.out.glob("model"), *self.out.glob("checkpoints/best")):
                shutil.copytree(folder, new / folder.name)

    def at_start(self, module: FineTuner) -> None:
        model = module.world_model
        write_on_first_rank("the base and the autoencoder", lambda: self._keep_inputs(model, module))
        if self.saved_step is not None and module.step < module.settings.steps and not module.partial:
            write_on_first_rank("the earlier model", self._keep_earlier_models)
        self.save(module)
        # An interruption may have come between a checkpoint and its model/.
        if module.step > 0:
            self._save_model(module)

    def after_step(self, module: FineTuner) -> None:
        if module.step % module.settings.save_every == 0 or module.step == module.settings.steps:
            self.save(module)

    def save(self, module: FineTuner) -> None:
        """Every rank must call this."""
        if module.step == self.saved_step:
            return
        module.require_finite_weights()
        path = self.out / f"checkpoints/step-{module.step:07d}.ckpt"
        state = step_file_content(module, self.log_state)
        if module.settings.strategy == "fsdp":
            state = _write_shards(state, path)
        write_on_first_rank(str(path), lambda: _write(state, path))
        self._save_model(module)
        write_on_first_rank(str(path.parent), lambda: self._prune(module.step, module.settings.keep))
        self.saved_step = module.step
