"""Muon, SOAP and the sharpness losses, against NumPy and SciPy in double precision."""

from functools import reduce

import numpy as np
import pytest
import tiny_nwm
import tiny_oasis
import tiny_wan
import torch
from scipy import linalg, signal

from stabletrain.training.losses import edge_loss, texture_loss
from stabletrain.training.optim.muon import Muon, orthogonalise
from stabletrain.utils.soap import Soap

LR, DECAY = 0.02, 0.1


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32).astype(float)


def trained(optimizer, start, gradients, **group):
    weight = torch.tensor(start, dtype=torch.float32, requires_grad=True)
    stepper = optimizer([{"params": [weight], **group}], lr=LR, weight_decay=DECAY)
    for gradient in gradients:
        weight.grad = torch.tensor(gradient, dtype=torch.float32)
        stepper.step()
    return weight.detach().numpy()


def descend(start, directions):
    """With decoupled weight decay (Loshchilov and Hutter, 2019)."""
    return reduce(lambda weight, direction: weight - LR * (direction + DECAY * weight), directions, start)


def adam(gradients, beta2, epsilon):
    """Kingma and Ba (2015), Algorithm 1."""
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.9 * m + 0.1 * g, beta2 * v + (1 - beta2) * g**2
        yield m / (1 - 0.9**t) / (np.sqrt(v / (1 - beta2**t)) + epsilon)


def newton_schulz(matrix):
    """Five steps apply Jordan's quintic to each singular value, and keep the singular vectors."""
    u, s, vt = linalg.svd(matrix, full_matrices=False)
    s = s / linalg.norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return u * s @ vt


@pytest.mark.parametrize("shape", [(6, 40), (40, 6), (8, 8), (1, 5)])
def test_orthogonalising_is_the_quintic_of_the_singular_values(shape):
    matrix = normal(*shape)
    ours = orthogonalise(torch.tensor(matrix, dtype=torch.float32)).numpy()
    assert ours == pytest.approx(newton_schulz(matrix), abs=1e-3)
    assert linalg.norm(ours - linalg.polar(matrix)[0], 2) < 0.35


@pytest.mark.parametrize("shape", [(4, 3, 3, 3), (12, 5)])
def test_muon_orthogonalises_nesterovs_momentum(shape):
    """Jordan et al. (2024), with the factor 0.2 √max(rows, columns) of Liu et al. (2025)."""
    start, gradients, buffer, directions = normal(*shape), normal(8, *shape, seed=1), 0, []
    for gradient in gradients:
        buffer = 0.95 * buffer + gradient
        update = newton_schulz((gradient + 0.95 * buffer).reshape(shape[0], -1))
        directions.append(0.2 * np.sqrt(max(update.shape)) * update.reshape(shape))
    assert trained(Muon, start, gradients, muon=True) == pytest.approx(descend(start, directions), abs=2e-5)


@pytest.mark.parametrize(
    ("optimizer", "shape", "beta2", "epsilon"), [(Muon, (4, 5), 0.999, 1e-8), (Soap, (7,), 0.99, 1e-9)]
)
def test_other_weights_get_adamw(optimizer, shape, beta2, epsilon):
    start, gradients = normal(*shape), normal(25, *shape, seed=1)
    expected = descend(start, adam(gradients, beta2, epsilon))
    assert trained(optimizer, start, gradients) == pytest.approx(expected, abs=1e-5)


def soap(gradients):
    """Vyas et al. (2024), Algorithm 3, on flattened weights with the Kronecker product of the eigenbases.

    Ours departs from it in how the bases change: they start as the identity, are exact, and are renewed after each of
    the first 9 steps and every 20th. The second moment moves with them, as the diagonal of a covariance does.
    """
    sides = gradients.shape[1:]
    covariances, q = [np.zeros((side, side)) for side in sides], np.eye(np.prod(sides))
    m = v = np.zeros(len(q))
    for t, g in enumerate(gradients, 1):
        m, v = 0.9 * m + 0.1 * g.ravel(), 0.99 * v + 0.01 * (q.T @ g.ravel()) ** 2
        yield q @ (q.T @ m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.99**t)))
        for axis in range(g.ndim):
            others = [other for other in range(g.ndim) if other != axis]
            covariances[axis] = 0.99 * covariances[axis] + 0.01 * np.tensordot(g, g, (others, others))
        if t < 10 or t % 20 == 0:
            new = reduce(np.kron, [linalg.eigh(covariance)[1] for covariance in covariances])
            q, v = new, np.diag(new.T @ q @ np.diag(v) @ q.T @ new)


@pytest.mark.parametrize(("shape", "axes"), [((4, 4), (4, 4)), ((3, 2, 2, 2), (3, 2, 4)), ((3, 4, 1, 1), (3, 4))])
def test_soap_is_adam_in_the_eigenbases_of_shampoo(shape, axes):
    start, gradients = normal(*shape), normal(45, *shape, seed=1).cumsum(axis=1)  # with correlated rows
    expected = descend(start.ravel(), soap(gradients.reshape(-1, *axes)))
    assert trained(Soap, start, gradients).ravel() == pytest.approx(expected, abs=1e-4)
    assert np.abs(expected - descend(start, adam(gradients, 0.99, 0)).ravel()).max() > 0.01


def filtered(frames, kernel):
    return signal.correlate(frames, np.array(kernel, dtype=float)[None, None], "valid", "direct")


def test_the_edge_loss_is_absolute_error_in_pixels_and_in_both_gradients():
    one, other = normal(2, 2, 3, 9, 14)
    expected = sum(np.abs(filtered(one, k) - filtered(other, k)).mean() for k in ([[1]], [[-1, 1]], [[-1], [1]]))
    assert edge_loss(torch.tensor(one), torch.tensor(other)).item() == pytest.approx(expected)
    assert edge_loss(torch.tensor(one + 0.25), torch.tensor(one)).item() == pytest.approx(0.25)


def contrast(frames):
    """The RMS difference of neighbours in four directions, in windows of 8 around every fourth pixel."""
    kernels = [[[-1, 1], [0, 0]], [[-1, 0], [1, 0]], [[-1, 0], [0, 1]], [[0, -1], [1, 0]]]
    energy = np.stack([filtered(frames, kernel) ** 2 for kernel in kernels])
    rows, columns = ([slice(max(0, at - 4), at + 4) for at in range(0, side + 1, 4)] for side in energy.shape[-2:])
    return np.sqrt(np.array([energy[..., y, x].mean(axis=(-2, -1)) for y in rows for x in columns]) + 1e-4)


def test_the_texture_loss_compares_local_contrast_at_two_scales():
    frames = normal(2, 2, 3, 14, 22)
    halved = frames.reshape(2, 2, 3, 7, 2, 11, 2).mean(axis=(4, 6))
    expected = np.mean([np.abs(contrast(one) - contrast(other)).mean() for one, other in (frames, halved)])
    assert texture_loss(*torch.tensor(frames)).item() == pytest.approx(expected)


def test_the_texture_loss_prefers_misplaced_stripes_to_their_blur():
    stripes = torch.tensor([0.5, -0.5]).repeat(1, 3, 16, 8)
    blur = torch.zeros_like(stripes, requires_grad=True)
    assert texture_loss(stripes.roll(1, dims=-1), stripes) == 0
    loss = texture_loss(blur, stripes)  # three of four directions cross the stripes, at one of two scales
    assert loss.item() == pytest.approx(3 / 8 * (np.sqrt(1 + 1e-4) - 0.01))
    assert torch.autograd.grad(loss, blur)[0].isfinite().all()


@pytest.mark.parametrize("backbone", [tiny_oasis, tiny_nwm, tiny_wan], ids=["oasis", "nwm", "wan"])
def test_muon_takes_only_matrices_of_a_transformers_blocks(backbone, tmp_path):
    model = backbone.tiny(tmp_path)
    names = {weight: name for name, weight in model.named_parameters()}
    kernels = model.hidden_kernels()
    assert {weight.ndim for weight in kernels} == {2}
    assert all(".blocks." in names[weight] for weight in kernels)
    assert not any("adaLN" in names[weight] or "scale_shift" in names[weight] for weight in kernels)
