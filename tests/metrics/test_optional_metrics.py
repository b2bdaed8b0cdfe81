"""MEt3R, the aligned DINO distance and FVD. MEt3R and I3D are mocks with the real ones' interface and faults."""

import hashlib
import json
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from support import LEFT, scores

from stabletrain import UserError
from stabletrain.config.evaluation import DinoSettings
from stabletrain.data.formats.loopnav.clips import find_clips
from stabletrain.data.formats.masks import read_masks, write_masks
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.store import EpisodeStore
from stabletrain.metrics import fvd
from stabletrain.metrics.aligned_dino import AlignedDino
from stabletrain.metrics.dino import Dino
from stabletrain.metrics.met3r import Met3r
from stabletrain.models.base import WorldModel
from stabletrain.utils.files import digest
from stabletrain.utils.pixels import to_float


class MockMet3r(torch.nn.Module):
    """Views overlap if they are about as bright. It is not symmetric, and scores no overlap as 0."""

    weight_value = 1.0

    def __init__(self, img_size, backbone):
        super().__init__()
        torch.manual_seed(0)
        self.size = img_size
        self.register_buffer("weight", torch.tensor([self.weight_value]), persistent=False)

    def forward(self, images, return_overlap_mask=False):
        assert images.shape == (1, 2, 3, self.size, self.size)
        assert images.abs().max() <= 1
        assert return_overlap_mask
        first, second = images.mean((0, 2, 3, 4))
        mask = ((first - second).abs() < 0.5).expand(1, self.size, self.size)
        return (0.3 + first - second)[None] * mask.any(), mask


@pytest.fixture
def met3r(monkeypatch):
    monkeypatch.setitem(sys.modules, "met3r", types.SimpleNamespace(MEt3R=MockMet3r))


@pytest.fixture
def data(world):
    return [world / "model", f"data.path={world / 'store'}", "data.test_split=0.5", "eval.episodes=5", "eval.length=4"]


def test_met3r_is_guarded(met3r):
    state = torch.get_rng_state()
    distance = Met3r()
    assert torch.equal(state, torch.get_rng_state())
    a, near, far = (torch.full((1, 3, 30, 56), value) for value in (0.0, 0.1, 0.9))
    assert distance(a, near).item() == distance(near, a).item() == pytest.approx(0.3)
    forms = distance.variants(torch.cat([a, a]), torch.cat([near, far]), torch.cat([near, near]))
    assert forms[""]["ab"].isnan().tolist() == [False, True]
    assert forms[""]["overlap"].tolist() == [1, 0]
    assert forms["_unguarded"]["ab"].tolist() == pytest.approx([0.2, 0])


def test_met3rs_hash_is_of_its_weights_and_runs_with_the_hash_of_nothing_resume(cli, recipe, met3r, monkeypatch):
    words = [
        "train",
        recipe,
        "out=run",
        "train.steps=1",
        "eval.episodes=2",
        "eval.distances=met3r",
        "eval.met3r.size=16",
    ]
    cli(*words)
    monkeypatch.setattr(MockMet3r, "weight_value", 2.0)
    assert "the content has changed" in cli(*words, status=2).err
    marker, described = json.loads(Path("run/run.json").read_text()), scores("run")["protocol"]["distances"]["met3r"]
    marker["fingerprints"]["distances"] = digest(
        {"met3r": described | {"weights_sha256": hashlib.sha256().hexdigest()}}
    )
    Path("run/run.json").write_text(json.dumps(marker))
    assert "Resuming from step 1" in cli(*words, "train.steps=2").out


def test_met3r_asks_a_batch_job_no_question(tmp_path, monkeypatch):
    """Through the real torch.hub, which asks before it downloads anything."""

    def from_the_hub(**arguments):
        torch.hub.load("mhamilton723/FeatUp:main", "dino16", trust_repo="check")
        return MockMet3r(**arguments)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "urlopen", lambda *_, **__: pytest.fail("it went online"))
    monkeypatch.setitem(sys.modules, "met3r", types.SimpleNamespace(MEt3R=from_the_hub))
    pipe = types.SimpleNamespace(isatty=lambda: False, readline=lambda: pytest.fail("it waited for an answer"))
    monkeypatch.setattr(sys, "stdin", pipe)
    with pytest.raises(UserError, match=r"torch\.hub\.list\('mhamilton723/FeatUp', trust_repo=True\)") as refusal:
        Met3r()
    assert "pip install" not in str(refusal.value)
    assert sys.stdin is pipe


class MockI3d(torch.nn.Module):
    def forward(self, x: torch.Tensor, rescale: bool, resize: bool, return_features: bool):
        assert x.shape[1] == 3
        assert x.shape[2] >= 9
        assert x.abs().max() < 1.001
        assert return_features
        assert not rescale
        assert resize or x.shape[3] == x.shape[4] == 224
        return x.mean((2, 3, 4)) * 10


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_table_one_has_every_column_and_fvd_runs_only_the_known_file(cli, data, met3r, monkeypatch):
    torch.jit.script(MockI3d()).save("i3d.pt")
    words = ["evaluate", *data, "eval.distances=[mse,met3r]", "eval.fvd.weights=i3d.pt"]
    with monkeypatch.context() as patch:
        patch.setattr(torch.jit, "load", lambda *_, **__: pytest.fail("it was loaded"))
        assert "was not run" in cli(*words, status=2).err
    monkeypatch.setattr(fvd, "SHA256", hashlib.sha256(Path("i3d.pt").read_bytes()).hexdigest())
    assert "at least 2 loops of 9 frames" in cli(*words, "eval.length=3", status=2).err
    assert "real clips" in cli(*words, "eval.length=12", status=2).err
    said = cli(*words, "eval.fvd.resize=crop", "out=one").out
    record = scores("one")
    score = record["scores"]["fvd"]
    assert score["n"] == 5
    assert score["mean"] > 0
    assert 0 < score["real_against_real"] != score["mean"]
    assert "real against real" in said
    assert "FLAG WS-MEt3R (unguarded)" in said
    assert "overlap" in said
    assert record["protocol"]["fvd"]["weights_sha256"] == fvd.SHA256
    assert all(
        len(part["weights_sha256"]) == 64 for part in (record["protocol"]["distances"]["met3r"], record["model"])
    )
    cli(*words, "eval.fvd.resize=crop", "methods.refinement=true", "out=two")
    cli("compare", "one", "two", "out=table")
    assert (
        "| WS-MEt3R | WS-MEt3R (unguarded) | FVD | MSE | PSNR | SSIM | Flags |" in Path("table/table1.md").read_text()
    )


def test_a_missing_metric_fails_before_any_rollout(cli, data, recipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "met3r", None)
    monkeypatch.setattr(WorldModel, "rollout", lambda *_: pytest.fail("it rolled out"))
    assert "pip install git+" in cli("evaluate", *data, "eval.distances=met3r", status=2).err
    assert "i3d_torchscript.pt" in cli("train", recipe, "eval.fvd.weights=absent.pt", "out=run", status=2).err
    assert not Path("run").exists()


def test_aligned_dino_looks_through_a_turn_and_is_undefined_without_overlap(doom):
    with Simulator(EpisodeStore(doom)) as simulator:
        turns = [simulator.branch(episode, 0, np.stack([LEFT] * 24)).frames for episode in range(8)]
    a, near, behind = to_float(torch.tensor(np.stack(turns)[:, [0, 3, 24]])).unbind(1)
    aligned = AlignedDino(DinoSettings(size=56))
    value, overlap = aligned.one_way(a, near)
    assert overlap.median() == pytest.approx(0.74, abs=0.05)  # 18° of a 106° view, by its geometry
    patches = [Dino.patches(aligned.dino, frames) for frames in (a, near)]
    assert value.median() < 0.8 * (1 - torch.cosine_similarity(*patches)).mean((1, 2)).median()
    assert aligned(a, a).max() < 1e-3
    assert aligned(a, behind).isnan().sum() >= 7


def test_aligned_dino_is_a_score_of_the_command_in_a_game_with_a_hud(cli, arena):
    words = ["eval.distances=[mse,aligned_dino]", "eval.dino.size=28", "eval.episodes=3", "eval.length=1"]
    cli(
        "evaluate",
        "doom-arena",
        f"data.path={arena}",
        *words,
        "eval.resolution=dynamics",
        "eval.context=4",
        "out=scored",
    )
    record = scores("scored")
    assert record["protocol"]["distances"]["aligned_dino"]["min_overlap"] == 0.25
    assert 0 < record["scores"]["ws_aligned_dino"]["mean"] < 2
    assert record["references"]["First frame pasted"]["scores"]["ws_aligned_dino"]["mean"] < 0.05


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_loopnavs_fvd_is_of_the_end_of_each_way_back(cli, loops, monkeypatch):
    """Four copies of one clip, each drawn darker by its own amount. The mock's features are mean colours."""
    torch.jit.script(MockI3d()).save("i3d.pt")
    monkeypatch.setattr(fvd, "SHA256", hashlib.sha256(Path("i3d.pt").read_bytes()).hexdigest())
    clip = next(clip for clip in find_clips(loops) if (clip.split, clip.task) == ("test", "ABA"))
    records, true, drawn = clip.records(), [], []
    way_back = np.stack(list(clip.frames(records)))[records.return_point("ABA")[0] :]
    known, by = read_masks(loops / f"masks/{clip.name}.npz")
    for number in range(4):
        name = f"{clip.name}{number}"
        for folder in ("data", "videos"):
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        for suffix, file in clip.files.items():
            shutil.copy(file.path, f"data/{name}{suffix}")
        for folder in ("data/masks", "made"):
            write_masks(Path(f"{folder}/{name}.npz"), known, by)
        np.save(f"videos/{name}.npy", video := way_back // (number + 2))
        for features, frames in ((true, way_back), (drawn, video)):
            features.append((frames[-14:] / 127.5 - 1).mean((0, 2, 3)) * 10)
    words = "data.path=data eval.distances=mse eval.loopnav.segmenter=masks eval.loopnav.masks=made out=scored"
    cli("score", "videos", *words.split(), "eval.fvd.weights=i3d.pt")
    score = json.loads(Path("scored/loopnav.json").read_text())["groups"]["ABA 5"]["fvd"]
    gap = np.square(np.mean(true, 0) - np.mean(drawn, 0)).sum()
    assert score["mean"] == pytest.approx(gap + np.var(drawn, 0, ddof=1).sum(), rel=1e-4)  # the true ones do not vary
    assert score["n"] == 4
    assert "FVD" in Path("scored/loopnav.md").read_text()
