"""DIAMOND's network as it is prepared for single frames on a CPU."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from support import LEFT, SIZE, random_frames, tiny_model
from torch import nn

from stabletrain.models.diamond import single_frame
from stabletrain.models.diamond.network import Network

on_x86 = pytest.mark.skipif(not single_frame.HAS_ONEDNN, reason="needs an x86 CPU")


def disturbed(channels=(8, 16), depths=(1, 1), attention=(False, False), older=0):
    torch.manual_seed(0)
    network = Network(2, 3, 8, channels, depths, attention, True)
    if older:
        network.add_older_inputs(older)
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return network


def arguments(size=(6, 7), frames=2):
    return (
        torch.randn(1, 3, *size),
        torch.rand(1),
        torch.randn(1, 3 * frames, *size),
        torch.rand(1),
        torch.randn(1, frames, 4),
    )


@torch.no_grad()
def agreeing_output(network, given):
    prepared = single_frame.output_and_features(network, *given)
    torch.testing.assert_close(prepared, network.output_and_features(*given), atol=2e-5, rtol=1e-4)
    return prepared[0]


@on_x86
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        (((8,), (2,), (True,)), (5, 3)),
        (((32, 64, 8), (1, 2, 1), (True, False, True)), (17, 19)),
        (((8, 16), (1, 1), (False, False), 3), (1, 2)),
    ],
)
def test_the_prepared_network_computes_what_the_modules_do(shape, size):
    network, frames = disturbed(*shape), 2 + sum(shape[3:])
    for one in (size, size[::-1]):
        agreeing_output(network, (*arguments(one, frames), torch.randn(1, shape[0][0], *one)))
    assert network in single_frame._prepared


def fused_step(network, block):
    block.conv1.weight.grad = torch.randn_like(block.conv1.weight)
    torch.optim.AdamW([block.conv1.weight], lr=0.1, fused=True).step()


class Doubling(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


CHANGES = {
    "fused optimizer": fused_step,
    "one value, through data": lambda network, block: block.conv2.weight.data[-1, -1, 1, 1].add_(3),
    "through numpy": lambda network, block: block.norm1.linear.bias.detach().numpy().fill(1),
    "new data": lambda network, block: setattr(block.conv2.weight, "data", -block.conv2.weight.data),
    "new strides": lambda network, block: setattr(block.conv2.weight, "data", block.conv2.weight.data.mT),
    "new parameter": lambda network, block: setattr(block.conv1, "bias", nn.Parameter(torch.randn(8))),
    "assigned state": lambda network, block: network.load_state_dict(
        {name: 1.1 * value for name, value in network.state_dict().items()}, assign=True
    ),
    "new buffer": lambda network, block: setattr(network.noise_emb, "weight", torch.randn(1, 4)),
    "new layer": lambda network, block: setattr(block, "conv1", nn.Conv2d(8, 8, 3, padding=1)),
    "new padding": lambda network, block: setattr(block, "conv1", nn.Conv2d(8, 8, 3, 1, 1, padding_mode="circular")),
    "new class": lambda network, block: setattr(block.conv2, "__class__", Doubling),
    "hook": lambda network, block: block.register_forward_hook(lambda module, given, output: -output),
}


@on_x86
@pytest.mark.parametrize("change", CHANGES)
def test_the_prepared_network_follows_every_change(change):
    network, given = disturbed(), arguments()
    before = agreeing_output(network, given)
    CHANGES[change](network, network.unet.d_blocks[0].resblocks[0])
    assert (agreeing_output(network, given) - before).abs().max() > 1e-3


@on_x86
def test_a_rollout_prepares_once_and_leaves_the_model_as_it_was():
    model, frames, actions = tiny_model(), random_frames(2, 1, 3, *SIZE), np.tile(LEFT, (2, 2, 1))
    alone, network = model.rollout(frames[:1], actions[:1], [5]), weakref.ref(model.denoiser.inner_model)
    prepared = single_frame._prepared[network()]
    assert torch.equal(model.rollout(frames[:1], actions[:1], [5]), alone)
    assert single_frame._prepared[network()] is prepared
    assert (model.rollout(frames, actions, [5, 6])[:1].int() - alone).abs().max() <= 1
    assert torch.equal(copy.deepcopy(model).rollout(frames[:1], actions[:1], [5]), alone)
    assert not alone.is_inference()
    del model
    gc.collect()
    assert network() is None
