"""Training's counter-based noise."""

import numpy as np
import pytest
import torch
from scipy import stats

from stabletrain.utils.randomness import CounterNoise, splitmix


def samples(count, purpose="noise", seed=0, device="cpu"):
    return CounterNoise([(seed, purpose, index) for index in range(count)], device)


def test_it_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]  # from 1234567
    top = splitmix(torch.tensor([[1234567]]), 1, 3)[0] % 2**24
    assert top.tolist() == [number >> 40 for number in published[1:]]


@pytest.mark.parametrize(("kind", "law"), [("normal", "norm"), ("uniform", "uniform")])
@pytest.mark.parametrize(("rows", "length"), [(1, 200_000), (20_000, 1)])
def test_it_has_its_distribution_along_a_row_and_across_rows(kind, law, rows, length):
    assert stats.kstest(getattr(samples(rows), kind)(length).flatten(), law).pvalue > 0.001


def test_the_most_extreme_draws_are_finite_and_below_one(monkeypatch):
    monkeypatch.setattr("stabletrain.utils.randomness.splitmix", lambda *_: torch.tensor([[-(2**23), 2**23 - 1]]))
    assert samples(1).normal(2)[0].tolist() == pytest.approx(stats.norm.ppf([2**-25, 1 - 2**-25]), rel=1e-3)
    assert samples(1).uniform(2)[0].tolist() == [0, 1 - 2**-24]


@pytest.mark.parametrize("power", [1, 2])
def test_samples_seeds_purposes_branches_and_neighbouring_draws_are_uncorrelated(power):
    length, noise = 40_000, samples(4)
    first = noise.normal(length + 2)
    streams = [first[:, :-2], first[:, 1:-1], first[:, 2:], noise.normal(length), noise.branch("a").normal(length)]
    streams += [samples(4, "critic").normal(length), samples(4, seed=1).normal(length)]
    correlations = np.corrcoef(torch.cat(streams) ** power) - np.eye(28)
    assert np.abs(correlations).max() < 4.5 / length**0.5


def test_a_samples_draws_depend_on_neither_its_batch_nor_a_branch():
    batch, alone = samples(7), CounterNoise([(0, "noise", 5)])
    batch.branch("method").normal(9)
    for shape in [(), (3, 5, 7), (0, 2), (33,)]:
        assert torch.equal(batch.normal(*shape)[5], alone.normal(*shape)[0])


@pytest.mark.gpu
def test_a_gpu_draws_what_the_cpu_draws():
    gpu, cpu = samples(8, device="cuda"), samples(8)
    assert torch.equal(gpu.uniform(5000).cpu(), cpu.uniform(5000))
    torch.testing.assert_close(gpu.normal(5000).cpu(), cpu.normal(5000))
