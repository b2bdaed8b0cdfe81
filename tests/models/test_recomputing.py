"""`train.checkpoint_activations` on the transformers."""

import pytest
import tiny_nwm
import tiny_oasis
import tiny_wan
import torch

from stabletrain.models.batches import Windows
from stabletrain.models.runner import blocks_of
from stabletrain.utils.randomness import Noise


@pytest.mark.parametrize("tiny", [tiny_oasis, tiny_nwm, tiny_wan])
def test_each_block_is_computed_again_alone_and_the_gradients_are_the_same(tiny, tmp_path):
    model, calls = tiny.tiny(tmp_path), []
    frames = torch.rand(2, model.context_length + model.codec.stride, 3, *model.frame_size) * 2 - 1
    actions = torch.zeros(2, frames.shape[1] - 1, model.action_space.size)
    for block in blocks_of(model):
        block.register_forward_pre_hook(lambda *_: calls.append("network"))
        first = next(name for name, _ in block.named_parameters() if "attn" in name and name.endswith("weight"))
        block.get_submodule(first.removesuffix(".weight")).register_forward_pre_hook(lambda *_: calls.append("block"))

    def gradients(recompute):
        model.runner.recompute = recompute
        loss = model.predict(Windows(frames, actions, actions[..., 0] < 0), Noise([(0,), (1,)]), False).errors.sum()
        calls.clear()
        return torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)

    torch.testing.assert_close(gradients(False), gradients(True))
    assert calls == ["block"] * len(blocks_of(model))
