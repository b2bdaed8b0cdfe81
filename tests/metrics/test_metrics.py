import numpy as np
import pytest
import scipy.linalg
import torch
from PIL import Image
from scipy import ndimage
from support import random_frames

from stabletrain import UserError, ws_score
from stabletrain.config.evaluation import DinoSettings, EvalSettings, LpipsSettings
from stabletrain.metrics.dino import Dino
from stabletrain.metrics.fvd import frechet_distance
from stabletrain.metrics.intervals import estimate
from stabletrain.metrics.lpips import Lpips
from stabletrain.metrics.pixel import psnr, ssim
from stabletrain.utils.pixels import to_float, to_uint8


def flat(*values):
    return torch.tensor(values)[:, None, None, None].expand(-1, 3, 4, 4)


def test_ws_by_hand():
    a, b, c = flat(0.0, 0.0, 0.0, 0.3), flat(0.5, 0.5, 0.5, 0.3), flat(0.1, 0.0, 0.5, 0.3)
    values = ws_score(a, b, c, "mse")
    assert values[:3].tolist() == pytest.approx([2 * 0.01 / (0.25 + 0.16), 0, 2])
    assert values[3].isnan()  # a frozen model is undefined, not perfect
    assert ws_score(a, b, c, lambda x, y: (x - y).abs().mean((1, 2, 3)))[0] == pytest.approx(0.2 / 0.9)


def test_ws_of_unrelated_frames_is_one_in_any_encoding():
    frames = [random_frames(8, 3, 32, 32, seed=seed) for seed in range(3)]
    values = ws_score(*frames, "mse")
    assert values.tolist() == pytest.approx([1] * 8, abs=0.1)
    assert torch.equal(values, ws_score(*(to_float(torch.from_numpy(f)) for f in frames), "mse"))
    with pytest.raises(UserError, match="0 to 255"):
        ws_score(*(f.astype(np.float32) for f in frames), "mse")
    with pytest.raises(UserError, match="one each"):
        ws_score(*frames, torch.nn.functional.mse_loss)


def test_every_level_survives_the_trip_through_floats():
    levels = torch.arange(256, dtype=torch.uint8)
    assert torch.equal(to_uint8(to_float(levels)), levels)


def test_psnr_and_ssim_against_their_definitions():
    assert psnr(flat(0.0), flat(0.2)).item() == pytest.approx(20)
    x = to_float(torch.from_numpy(random_frames(1, 3, 30, 56)))
    y = (0.7 * x + 0.3 * x.roll(1, -1)).clamp(-1, 0.8)
    p, q = x.double().numpy(), y.double().numpy()

    def blur(z):
        return ndimage.gaussian_filter(z, 1.5, radius=5, axes=(2, 3), mode="mirror")

    mp, mq, c1, c2 = blur(p), blur(q), 0.02**2, 0.06**2
    spread = blur(p * p) - mp**2 + blur(q * q) - mq**2
    expected = (2 * mp * mq + c1) * (2 * (blur(p * q) - mp * mq) + c2) / ((mp**2 + mq**2 + c1) * (spread + c2))
    assert ssim(x, y).item() == pytest.approx(expected.mean(), abs=1e-4)


def test_lpips_gives_its_authors_values(reference):
    folder = reference / "vectors/lpips"
    lpips = Lpips(LpipsSettings(weights=str(folder / "alexnet-features.safetensors")))
    pictures = [np.array(Image.open(folder / f"ex_{name}.png").convert("RGB")) for name in ("ref", "p0", "p1")]
    frames = to_float(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2))
    assert lpips(frames[[0, 0]], frames[1:]).tolist() == pytest.approx([0.7219, 0.1376], abs=1e-4)
    small = frames[..., :30, :56]
    doubled = torch.nn.functional.interpolate(small, scale_factor=2, mode="bilinear")
    assert torch.equal(lpips(small[:1], small[1:2]), lpips(doubled[:1], doubled[1:2]))


def test_lpips_loads_a_torchvision_file_and_refuses_another_backbones(tmp_path):
    from torchvision.models import squeezenet1_1

    backbone = squeezenet1_1().state_dict()
    torch.save(backbone, tmp_path / "squeeze.pth")
    lpips = Lpips(LpipsSettings(net="squeeze", weights=str(tmp_path / "squeeze.pth")))
    assert torch.equal(
        lpips.network.net.state_dict()["slice7.12.squeeze.weight"], backbone["features.12.squeeze.weight"]
    )
    with pytest.raises(UserError, match="not torchvision's alexnet"):
        Lpips(LpipsSettings(weights=str(tmp_path / "squeeze.pth")))


def test_dino_agrees_with_the_stock_preprocessing_less_its_crop():
    from transformers import AutoImageProcessor

    dino = Dino(DinoSettings(size=112))
    frames = random_frames(2, 3, 6, 14).repeat(5, axis=2).repeat(4, axis=3) // 2 + 64
    frames[1] = np.random.default_rng(1).integers(256, size=(3, 1, 56))  # stripes
    processor = AutoImageProcessor.from_pretrained(
        "facebook/dinov2-small", do_center_crop=False, size={"height": 112, "width": 210}
    )
    tokens = dino.network(**processor(list(frames), return_tensors="pt")).pooler_output
    x, y = to_float(torch.from_numpy(frames)).split(1)
    assert dino(x, y).item() == pytest.approx(1 - torch.cosine_similarity(*tokens, dim=0).item(), rel=0.02)
    assert ws_score(x, x, x, dino).isnan()


def test_undefined_values_are_counted_and_left_out():
    score = estimate([1.0, None, 3.0, float("nan")], range(4))
    assert (score["mean"], score["n"], score["undefined"]) == (2, 4, 2)
    assert estimate([None], [0]) == {"mean": None, "ci95": None, "n": 1, "undefined": 1}


def test_intervals_cover_the_mean_when_loops_share_episodes():
    rng, groups = np.random.default_rng(0), np.arange(64) % 16
    trials = [estimate(rng.normal(size=16)[groups] + 0.3 * rng.normal(size=64), groups)["ci95"] for _ in range(500)]
    assert 0.92 <= np.mean([low < 0 < high for low, high in trials]) <= 0.98


@pytest.mark.parametrize("episodes", [32, 64])
def test_intervals_cover_the_mean_of_skewed_scores_at_the_default_count(episodes):
    rng, groups = np.random.default_rng(1), np.arange(EvalSettings().episodes) % episodes
    draws = (rng.gamma(4, 0.125, episodes)[groups] + rng.gamma(2, 0.25, len(groups)) for _ in range(400))
    assert 0.92 <= np.mean([low < 1 < high for low, high in (estimate(x, groups)["ci95"] for x in draws)]) <= 0.98


def test_the_frechet_distance_by_hand_and_by_a_matrix_root():
    square = np.array([[0, 0], [2, 0], [0, 2], [2, 2]])
    assert frechet_distance(square, 2 * square + [1, 0]) == pytest.approx(23 / 3)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 6)) @ rng.normal(size=(6, 6)), rng.normal(1, 2, size=(30, 6))
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    assert frechet_distance(x, y) == pytest.approx(expected)
