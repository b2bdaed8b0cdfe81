"""Neither a training batch nor a rollout waits for its device. A rollout keeps its NaN error and its keyed noise."""

from contextlib import nullcontext
from runpy import run_path

import numpy as np
import pytest
import torch
from support import LEFT, ROOT, SIZE, random_frames, tiny_model
from tiny import remembering, tiny
from torch.overrides import TorchFunctionMode
from torch.utils.data import default_collate

import stabletrain
from stabletrain import UserError
from stabletrain.config.methods import MethodSettings
from stabletrain.methods import set_methods
from stabletrain.training.objective import with_host_copies
from stabletrain.utils.randomness import Noise, generator


class Waits(TorchFunctionMode):
    """Notes what would make the host wait, were the meta device a GPU: a read from it, or a blocking copy to it."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        if name in ("item", "__bool__", "__float__", "tolist", "cpu", "numpy", "nonzero") and arguments[0].is_meta:
            self.seen.append(name)
            return function(torch.ones_like(arguments[0], device="cpu"), *arguments[1:])
        result = function(*arguments, **options)
        copies = name in ("to", "tensor", "as_tensor", "new_tensor") and result.is_meta
        if copies and not options.get("non_blocking") and not (name == "to" and arguments[0].is_meta):
            self.seen.append(name)
        return result


def with_a_scene(backbone):
    set_methods(model := tiny(backbone), MethodSettings(memory=True))
    return model


def training_batch(world, device):
    """A function that takes a batch of `csgo/memory`, in which some streams are adrift, forwards and backwards."""
    data, small = {"path": world / "store", "test_split": 0.5}, {"memory": {"scene": {"steps": 2}, "history": 4}}
    settings = {"data": data, "methods": small, "train": {"batch_size": 4}, "eval": {"every": 0}}
    module = stabletrain.components("csgo/memory", model={"checkpoint": world / "model"}, **settings).module
    samples = module.datamodule().samples
    step = next(step for step in range(24, 99) if samples[4 * step]["adrift"])
    batch = with_host_copies(default_collate([samples[4 * step + place] for place in range(4)]))
    batch |= {name: value.to(device) for name, value in batch.items() if name != "host"}
    module.to(device).streams.change(lambda pool: pool.to(device))
    return lambda: module.objective(batch, step).backward()


def test_a_training_batch_with_memory_and_a_critic_never_waits(world, monkeypatch):
    """The meta device has no values, so it also refuses a mask as an index."""
    take_batch = training_batch(world, "meta")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    take_batch()  # which sends the constants
    with Waits() as waits:
        take_batch()
    assert waits.seen == []


@pytest.mark.gpu
def test_cuda_itself_reports_no_wait_in_a_training_batch(world):
    take_batch = training_batch(world, "cuda")
    take_batch()
    torch.cuda.set_sync_debug_mode("error")
    try:
        take_batch()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_memory_keeps_to_its_counts_of_operations():
    count = run_path(ROOT / "benchmarks/speed/counting.py")["Count"]
    frames, actions, steps = random_frames(2, 32, 3, 30, 56), np.tile(LEFT, (2, 31, 1)), []
    for memory in (False, True):
        (one := tiny_model()).resize([30, 56])
        set_methods(one, MethodSettings(memory=memory))
        one.rollout(frames[:, :1], actions[:, :1])
        with count() as start:
            world = one.start(frames, actions)
        with count() as step:
            world.step(actions[:, 0])
        steps.append(step.operations)
    assert 300 < start.operations <= 600
    assert 300 < steps[1] - steps[0] <= 450


@pytest.mark.parametrize("make", [tiny, remembering, with_a_scene])
def test_a_rollout_waits_for_the_device_once_however_long_it_is(make, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it does not know the meta device
    model = make("diamond")
    world = model.to("meta").start(random_frames(1, 1, 3, 8, 8), np.zeros((1, 0), int))
    vectors = torch.empty(1, 2, model.action_space.size, device="meta")
    with Waits() as run:
        assert world.run(vectors).shape == (1, 2, 3, 8, 8)
    with Waits() as step:
        world.step([1])
    assert run.seen == step.seen == ["item"]  # the answer of the NaN check


def test_a_nan_in_any_frame_of_a_rollout_is_an_error(monkeypatch):
    model, frames, actions = tiny_model(), random_frames(1, 1, 3, *SIZE), np.tile(LEFT, (1, 3, 1))
    pixels = iter([0, np.nan, 0, 0, np.inf])
    monkeypatch.setattr(model, "sample", lambda *_: torch.full((1, 3, *SIZE), float(next(pixels))))
    with pytest.raises(UserError, match="NaN pixels"):
        model.rollout(frames, actions)
    world = model.start(frames, actions[:, :0])
    world.step(actions[:, 0])
    with pytest.raises(UserError, match="NaN pixels"):
        world.step(actions[:, 0])


def test_noise_is_each_rows_own_stream():
    noise, rows = Noise([(1, "a"), (2, "a")]), [generator(1, "a"), generator(2, "a")]
    for shape in [(), (2, 3), (0, 2)]:
        assert np.array_equal(noise.normal(*shape), [row.standard_normal(shape, np.float32) for row in rows])
        assert np.array_equal(noise.uniform(*shape), [row.random(shape, np.float32) for row in rows])


@pytest.mark.gpu
@pytest.mark.parametrize("make", [tiny, remembering, with_a_scene])
def test_cuda_itself_reports_one_wait_in_a_rollout(make):
    model = make("diamond").cuda()
    world = model.start(random_frames(1, 1, 3, 8, 8), np.zeros((1, 0), int))
    vectors = model.encode_actions([[0, 1, 2]], leading=2)
    world.run(vectors)  # libraries wait while they choose their kernels
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            world.run(vectors)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1
