"""The pool of streams, and how a global batch is divided."""

import numpy as np
import torch
from support import CSGO, SIZE, random_frames, store_of, tiny_model

from stabletrain.config.model import ModelSettings
from stabletrain.config.training import TrainSettings
from stabletrain.data.store import Episode
from stabletrain.data.windows import Clips
from stabletrain.models import Prediction
from stabletrain.models.batches import Windows
from stabletrain.training.samples import BatchPlan, StreamSamples
from stabletrain.training.streams import PIXELS, Streams
from stabletrain.utils.pixels import to_float, to_uint8
from stabletrain.utils.randomness import Noise

TRAIN = TrainSettings(batch_size=2, contexts="pool", pool={"streams": 3, "max_length": [[0, 1], [60, 7]]})


def streams(tmp_path):
    frames = np.arange(40, dtype=np.uint8)[:, None, None, None] * np.ones((3, 2, 2), np.uint8)
    store = store_of(tmp_path / "store", [Episode("count", frames, np.stack([CSGO.vector()] * 39))])
    return lambda: StreamSamples(Clips(store, [0], CSGO, 4, "repeat"), TRAIN, seed=0)


def test_a_stream_sees_its_own_predictions_of_the_right_frames(tmp_path):
    """The stand-in model predicts frame t as t + 100."""
    samples, pool, ages = streams(tmp_path)(), Streams(TRAIN, 4, 4, 0, (2, 2), None), []
    for step in range(200):
        batch = torch.utils.data.default_collate([samples[2 * step + place] for place in (0, 1)])
        seen = to_uint8(pool.substitute(PIXELS, to_float(batch["frames"]), batch["index"], batch["age"]))
        for own, real, age in zip(seen, batch["frames"], batch["age"].tolist(), strict=True):
            assert (own - real)[:, 0, 0, 0].tolist() == [100 * (back <= age) for back in (4, 3, 2, 1)] + [0]
        pool.advance(batch["index"], Prediction(None, None, to_float(batch["frames"][:, 4:] + 100)))
        ages.append(batch["age"].max().item())
    assert max(ages[:6]) == 0
    assert max(ages) == 6


def test_a_stream_sample_depends_on_its_index_alone(tmp_path):
    build = streams(tmp_path)
    in_order, shuffled = build(), build()
    expected = [in_order[index] for index in range(300)]
    for index in np.random.default_rng(0).permutation(300).tolist():
        assert all(np.array_equal(value, expected[index][key]) for key, value in shuffled[index].items())


def test_ranks_and_accumulation_cover_the_batch_once():
    rng = np.random.default_rng(0)
    for ranks, share, limit in rng.integers(1, 20, size=(200, 3)).tolist():
        plan = BatchPlan.of(TrainSettings(batch_size=ranks * share, max_device_batch=limit), ranks)
        assert plan.device_batch <= limit
        assert [place for rank in range(ranks) for place in plan.places(rank)] == list(range(ranks * share))


def test_a_sampled_stream_is_drawn_as_the_sampler_would_and_cannot_see_its_target():
    model, frames = tiny_model(), torch.from_numpy(random_frames(2, 5, 3, *SIZE))
    model.configure(ModelSettings(noise={"context": False, "loc": -1.0}, sampler={"s_cond": 0.0}))
    actions, marks = torch.eye(51)[:4].expand(2, -1, -1), torch.tensor([True, False])

    def predicted(given):
        windows = Windows(to_float(given), actions, torch.zeros(2, 4, dtype=torch.bool), marks)
        return model.predict(windows, Noise([(0,), (1,)]), unroll=False).frames[:, 0]

    other = torch.cat([frames[:, :4], 255 - frames[:, 4:]], dim=1)
    assert (predicted(frames) == predicted(other)).flatten(1).all(1).tolist() == [True, False]
    noise = Noise([(0,), (1,)])
    start = [noise.normal(*shape) for shape in [(), (3, 1, 1), (3, *SIZE)]][-1]
    assert torch.equal(predicted(frames)[0], model.denoise(start, 5.0, to_float(frames[:, :4]), actions)[0])
