"""Oasis's recipes and the `autoencoder` command, on tiny shapes."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, random_frames, rows, same_weights, store_of, weights
from test_backbones import turning_episodes
from tiny_oasis import tiny

import stabletrain
from stabletrain.config.actions import ActionSpace
from stabletrain.data.store import Episode
from stabletrain.loading import save_model
from stabletrain.models.oasis.autoencoder import OasisCodec
from stabletrain.training import autoencoder
from stabletrain.utils.pixels import to_float

SMALL = ["model.frame_size=[8,8]", "data.record=null", "data.path=data", "train.accelerator=cpu", "train.batch_size=2"]
SHAPE = ["model.new.oasis.width=16", "model.new.oasis.depth=1", "model.new.oasis.autoencoder.width=16"]
AUTOENCODER = ["autoencoder", "oasis/doom-autoencoder", *SMALL, *SHAPE, "train.warmup_steps=0"]
FILES = {"checkpoint": "dit", "autoencoder": "vae"}
QUICK = ["train.steps=2", "train.warmup_steps=0", "train.log_every=1", "eval.every=0", "wandb.mode=disabled"]


def write_data(space, *names):
    """Frames of three textures, which an autoencoder learns within a few steps."""
    actions = np.stack([ActionSpace.named(space).vector(names)] * 11)
    frames = [np.tile(random_frames(3, 3, 4, 4), (4, 1, 2, 2)) ^ number for number in range(6)]
    store_of(Path("data"), [Episode(str(n), own, actions, held_out=n > 3) for n, own in enumerate(frames)])
    return to_float(torch.from_numpy(np.concatenate(frames[:4])))[None]


def test_an_autoencoder_learns_resumes_exactly_and_is_never_changed_once_finished(cli, monkeypatch):
    frames = write_data("csgo", "w")
    command = [*AUTOENCODER, "train.steps=60", "train.save_every=20", "train.batch_size=8", "train.lr=0.01"]
    assert "PSNR" in cli(*command, "out=whole").out
    codec = OasisCodec("whole", channels=16)
    latents = codec.encode(frames)
    assert (codec.decode(latents) - frames).square().mean() < 0.2 * frames.var()
    assert latents.mean().abs() < 0.15
    assert latents.std() == pytest.approx(1, abs=0.15)

    step = autoencoder._step
    with monkeypatch.context() as patch:
        patch.setattr(autoencoder, "_step", lambda *given: step(*given) if given[-1] < 25 else sys.exit(143))
        cli(*command, "out=resumed", status=143)
    assert "Resuming from step 20" in cli(*command, "out=resumed").out
    assert "already finished" in cli(*command, "out=whole").out
    assert "need it unchanged" in cli(*command, "out=whole", "train.steps=90", status=2).err
    assert same_weights(*(load_file(f"{out}/autoencoder.safetensors") for out in ("whole", "resumed")))


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("model.new=null", "model.new is not set"),
        ("train.ema=0.9", "train.ema does not apply"),
        ("model.frame_size=[8,12]", "multiples of 8"),
        ("model.new.oasis.autoencoder.heads=3", "3 heads do not fit"),
    ],
)
def test_a_wrong_autoencoder_setting_is_refused_before_anything_is_written(cli, setting, said):
    write_data("csgo", "w")
    assert said in cli(*AUTOENCODER, setting, "out=run", status=2).err
    assert not Path("run").exists()


def test_the_doom_recipes_follow_each_other_and_keep_to_their_autoencoder(cli):
    write_data("csgo", "w")
    cli(*AUTOENCODER, "train.steps=1")
    for out, cached in (("runs/oasis-doom-pretrain", True), ("uncached", False)):
        settings = [f"out={out}", f"data.cache_latents={cached}", "train.precision=float32"]
        cli("train", "oasis/doom-pretrain", *SMALL, *SHAPE, *QUICK, *settings)
    losses = [[row["loss"] for row in rows(run, "train")] for run in ("runs/oasis-doom-pretrain", "uncached")]
    assert len(losses[0]) == 2
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    cli("train", "oasis/doom-sharpen", *SMALL, *QUICK)
    cli("train", "oasis/doom-steady", *SMALL, *QUICK)
    store_of(Path("turns"), list(turning_episodes(stabletrain.load("runs/oasis-doom-steady"))))
    cli("train", "oasis/doom-memory", *SMALL, *QUICK, "data.path=turns", "methods.memory.fov=90", "out=memory")
    assert not any("encoder" in name for name in weights("memory"))

    score = ["evaluate", "memory", "eval.distances=mse", "eval.episodes=2", "eval.length=2", "eval.action=w"]
    Path("runs/oasis-doom-autoencoder").rename("moved")
    cli(*score)
    cli(*AUTOENCODER, "train.steps=2", "out=other")
    assert "not the autoencoder that this model" in cli(*score, "model.autoencoder=other", status=2).err
    cli(*score, "model.autoencoder=moved", "out=again")


def test_the_vpt_recipe_tunes_upstreams_files(cli):
    store_of(Path("data"), list(turning_episodes(tiny(Path.cwd()))))
    files = [f"model.{key}={ROOT}/tests/vectors/oasis/{name}.safetensors" for key, name in FILES.items()]
    own = ["model.heads=2", "model.oasis.window=3", "methods.memory.fov=70"]
    cli("train", "oasis/vpt", *files, *own, *SMALL, *QUICK, "train.weight_decay=0", "out=run")
    before = load_file(ROOT / "tests/vectors/oasis/dit.safetensors")["external_cond.weight"]
    moved = (weights("run")["dit.external_cond.weight"] != before).any(dim=0)
    assert moved.nonzero().flatten().tolist() == [16]
    assert "has no memory" in cli("export", "run", "--format", "oasis", "--to", "dit.pt", status=2).err


def test_loopnavs_protocol_scores_it_and_records_the_camera_fault(cli, loops):
    save_model(tiny(Path.cwd()), Path("model"))
    clip = next(path for path in sorted(loops.glob("TURN/*/*/*.avi")) if path.stem in (loops / "test.csv").read_text())
    Path("one.json").write_text(json.dumps({"samples": [{"source_video": str(clip)}]}))
    settings = ["model.checkpoint=model", *SMALL, f"data.path={loops}", *QUICK, "model.oasis.camera=loopnav"]
    settings += ["eval.loopnav.segmenter=taught", "eval.dino.size=14", "eval.loopnav.benchmark=one.json"]
    cli("train", "oasis/control", *settings, "eval.distances=mse", "out=run")
    result = json.loads(Path("run/loopnav.json").read_text())
    assert result["model"]["camera"] == "loopnav"
    assert len(result["clips"]) == 1


def test_what_was_first_stored_still_opens(cli):
    stored = Path(shutil.copytree(ROOT / "tests/fixtures/format3/oasis", "stored"))
    expected = torch.from_numpy(np.load(stored / "rollout.npy"))
    for name in ("model", "export.safetensors"):
        model = stabletrain.load(stored / name, autoencoder=str(stored))
        frames = model.rollout(random_frames(1, 2, 3, 8, 8), np.eye(25)[None, 15:18])
        assert (frames.int() - expected).abs().max() <= 1
    write_data("csgo", "w")
    assert "Resuming from step 1" in cli("autoencoder", "stored/run/config.yaml", "out=stored/run").out
