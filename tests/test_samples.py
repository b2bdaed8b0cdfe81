"""The pool of streams, and how a global batch is divided."""

import numpy as np
import torch
from support import CSGO, store_of

from stabletrain.config.schema import TrainSettings
from stabletrain.data.store import Episode
from stabletrain.data.windows import Clips
from stabletrain.pixels import to_float, to_uint8
from stabletrain.training.pool import StreamPool
from stabletrain.training.samples import BatchPlan, StreamSamples

TRAIN = TrainSettings(batch_size=2, contexts="pool", pool={"streams": 3, "max_length": 7, "ramp_steps": 60})


def streams(tmp_path):
    frames = np.arange(40, dtype=np.uint8)[:, None, None, None] * np.ones((3, 2, 2), np.uint8)
    store = store_of(tmp_path / "store", [Episode("count", frames, np.stack([CSGO.vector()] * 39))])
    return lambda: StreamSamples(Clips(store, [0], CSGO, 4, "repeat"), TRAIN, seed=0)


def test_a_stream_sees_its_own_predictions_of_the_right_frames(tmp_path):
    """The stand-in model predicts frame t as t + 100."""
    samples, pool, ages = streams(tmp_path)(), StreamPool(TRAIN, 4, (2, 2)), []
    for step in range(200):
        batch = torch.utils.data.default_collate([samples[2 * step + place] for place in (0, 1)])
        seen = to_uint8(pool.substitute(to_float(batch["frames"]), batch["index"], batch["age"]))
        for own, real, age in zip(seen, batch["frames"], batch["age"].tolist(), strict=True):
            assert (own - real)[:, 0, 0, 0].tolist() == [100 * (back <= age) for back in (4, 3, 2, 1)] + [0]
        pool.advance(batch["index"], to_float(batch["frames"][:, 4:] + 100))
        ages.append(batch["age"].max().item())
    assert max(ages[:6]) == 0 and max(ages) == 6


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
