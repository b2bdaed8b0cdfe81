"""What a run logs for debugging, against values that are found apart from it."""

import pytest
import torch
from support import rows

import stabletrain
from stabletrain.config.resolve import resolve_recipe
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.training.samples import WindowSamples


def test_the_terms_add_up_and_the_norm_is_that_of_the_steps_gradient(cli, recipe):
    own = {"steps": 1, "sharpness": True, "max_device_batch": 2, "gradient_clip": 1e-3, "targets": 2}
    run = stabletrain.train(recipe, out="run", train=own, methods={"coherence": True}, eval={"every": 0})
    (row,) = rows("run", "train")
    terms = {name: value for name, value in row.items() if name.startswith("loss_")}
    assert list(terms) == ["loss_denoising", "loss_edges", "loss_texture", "loss_coherence_penalty"]
    assert sum(terms.values()) == pytest.approx(row["loss"], rel=1e-5)
    module = stabletrain.components(recipe, train=own, methods={"coherence": True}, eval={"every": 0}).module
    samples = WindowSamples(module.clips, module.settings, module.seed)
    module.objective(torch.utils.data.default_collate([samples[index] for index in range(4)]), 0).backward()
    gradient = torch.cat([weight.grad.flatten() for weight in module.parameters() if weight.grad is not None])
    assert row["gradient_norm"] == pytest.approx(gradient.norm().item(), rel=1e-3)
    assert run.curves["train"]["frames_per_second"] == [2 * row["samples_per_second"]]


def test_the_held_out_loss_is_of_the_validation_episodes_alone(cli, recipe, monkeypatch):
    seen, window = set(), WindowSamples._window

    def noting(self, clip, start):
        seen.update([clip.episode] * (not torch.is_grad_enabled() or len(self.clips.episodes) < 10))
        return window(self, clip, start)

    monkeypatch.setattr(WindowSamples, "_window", noting)
    cli("train", recipe, "out=run", "eval.every=6")
    config, model = resolve_recipe(str(recipe), []), stabletrain.load("run")
    dataset = open_dataset(find_data(config.data, model.frame_size), config.data, model.frame_size, model.action_space)
    assert seen
    assert seen <= set(dataset.splits.validation)
    before, after = (row["held_out_loss"] for row in rows("run", "validation"))
    assert after < before
