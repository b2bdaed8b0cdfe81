"""NWM's files, autoencoder, errors and recipes."""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from huggingface_hub.errors import GatedRepoError
from support import ROOT, random_frames, rows, store_of, weights
from tiny_nwm import tiny, write_autoencoder

import stabletrain
from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MethodSettings
from stabletrain.config.resolve import resolve_recipe
from stabletrain.config.yaml_files import read_yaml
from stabletrain.data.store import Episode
from stabletrain.loading import open_model, save_model
from stabletrain.methods import set_methods
from stabletrain.models.nwm.autoencoder import StableDiffusionCodec
from stabletrain.utils.randomness import Noise
from stabletrain.utils.torch_files import read_torch_file

FILE = ROOT / "tests/vectors/nwm/tiny.pth.tar"
QUICK = ["train.steps=1", "train.batch_size=2", "train.ema=null", "train.warmup_steps=0", "train.precision=float32"]
QUICK += ["train.accelerator=cpu", "eval.every=0", "eval.distances=mse", "model.sampler.steps=2", "wandb.mode=disabled"]


@pytest.fixture(scope="module")
def autoencoder(tmp_path_factory):
    return write_autoencoder(tmp_path_factory.mktemp("autoencoder"), cell=8)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nwm")
    torch.manual_seed(0)
    save_model(tiny(folder), folder / "model")
    return folder / "model"


def test_a_latent_is_a_scaled_sample_of_diffusers_posterior(autoencoder):
    codec, network = StableDiffusionCodec(autoencoder), AutoencoderKL.from_pretrained(autoencoder)
    frames = torch.rand(1, 2, 3, 16, 16) * 2 - 1
    posterior, latents = network.encode(frames[0]).latent_dist, codec.draw(codec.encode(frames), Noise([(0,)]))
    sample = posterior.mean + posterior.std * Noise([(0,)]).normal(2, 4, 2, 2)[0]
    torch.testing.assert_close(latents[0], 0.18215 * sample)
    torch.testing.assert_close(codec.decode(latents)[0], network.decode(sample).sample, atol=1e-4, rtol=1e-4)


def test_an_export_holds_upstreams_tensors_and_keeps_its_licence(cli, autoencoder):
    save_model(stabletrain.load(FILE, heads=2, sampler={"steps": 9}), Path("ours"))
    assert "non-commercial" in cli("export", "ours", "--format", "nwm", "--to", "back.pth.tar").out
    written, original = torch.load("back.pth.tar"), read_torch_file(FILE, "a checkpoint")["ema"]
    for part in ("ema", "model"):
        assert written[part].keys() == {name.removeprefix("_orig_mod.") for name in original}
        assert all(torch.equal(written[part][name.removeprefix("_orig_mod.")], original[name]) for name in original)
    assert read_yaml(Path("back.pth.yaml")) == {"context_size": 3, "image_size": 80}
    assert "license: cc-by-nc-4.0" in Path("back.pth.md").read_text()
    again = stabletrain.load("back.pth.tar", autoencoder=autoencoder)
    assert (again.describe()["heads"], again.describe()["sampler"]["steps"]) == (2, 9)
    assert "under cc-by-nc-4.0" in cli("export", "ours", "--to", "mit", "--licence", "mit", status=2).err
    assert not Path("mit").exists()

    set_methods(again, MethodSettings(memory={"scene": False}))
    save_model(again, Path("remembering"))
    assert "no memory" in cli("export", "remembering", "--format", "nwm", "--to", "no.pth.tar", status=2).err


def test_new_weights_start_at_zero_output_and_are_under_no_licence(capsys):
    words = ["model.new={variant: nwm_s, context_length: 1}", "model.frame_size=[16,32]", "data.path=unread"]
    model = open_model(resolve_recipe("nwm/pretrain", words)).model
    x, one = torch.randn(1, 4, 2, 4), torch.ones(1)
    assert not model.denoise(x, one, x[:, None], torch.ones(1, 3), one).any()
    assert "non-commercial" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, r"do not tell how many heads.*heads=N"),
        ({"heads": 4}, "does not divide this NWM's width of 26"),
        ({"heads": 2, "frame_size": [80, 72]}, r"multiples of 16.*\[80, 64\]"),
        ({"heads": 2, "frame_size": [80, 96]}, "pos_embed is tied"),
        ({"heads": 2, "sampler": {"steps": 1}}, "from 2 to 1000"),
        ({"heads": 2, "noise": {"loc": 1}}, "evenly drawn levels"),
        ({"heads": 2, "moves": {"forward": [1, 0, 0]}}, "is for buttons"),
    ],
)
def test_a_setting_that_does_not_fit(settings, cause):
    with pytest.raises(UserError, match=cause):
        stabletrain.load(FILE, **settings)


def test_a_model_that_knows_its_heads_takes_no_others(small):
    with pytest.raises(UserError, match="is 3, but this NWM, of width 12, has 2"):
        stabletrain.load(small, heads=3)


def test_a_missing_or_other_autoencoder_is_named_once_it_is_needed(small, tmp_path):
    frames, actions = random_frames(1, 1, 3, 80, 80), np.zeros((1, 1, 3))
    for place, cause in {
        tmp_path / "gone": "does not exist",
        tmp_path: "holds no AutoencoderKL",
        small.parent / "autoencoder": "4 channels of every 2 pixels a side, but this model takes 4 of every 8",
    }.items():
        model = stabletrain.load(FILE, heads=2, autoencoder=str(place))
        with pytest.raises(UserError, match=f"model.autoencoder: .*{cause}"):
            model.rollout(frames, actions)


def test_a_gated_download_says_how_to_get_access(cli, monkeypatch):
    def refuse(*arguments, **options):
        raise GatedRepoError.__new__(GatedRepoError, "403")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    said = cli("inspect", "hf://facebook/nwm/cdit_s_100000.pth.tar", status=2).err
    assert "facebook/nwm is gated" in said
    assert "hf auth login" in said


def test_a_longer_context_can_be_taken_off_again(small):
    model, clip = stabletrain.load(small), (random_frames(1, 5, 3, 8, 8), np.ones((1, 6, 3)))
    before = model.rollout(*clip)
    set_methods(model, MethodSettings(long_context={"length": 4}))
    assert model.context_length == 4
    assert not torch.equal(model.rollout(*clip), before)
    set_methods(model, MethodSettings(long_context=False))
    assert torch.equal(model.rollout(*clip), before)


def test_the_vpt_recipe_tells_buttons_as_motion_and_learns_the_rest(cli, small):
    space = ActionSpace.named("vpt")
    actions = np.stack([space.vector(["jump", "-camera_yaw"])] * 11)
    store_of(
        Path("data"), [Episode(str(n), random_frames(12, 3, 8, 8, seed=n), actions, held_out=n > 1) for n in range(4)]
    )
    cli("train", "nwm/vpt", f"model.checkpoint={small}", "data.path=data", "out=run", *QUICK)
    assert weights("run")["action_embedding"].any(dim=1).tolist() == (actions[0] != 0).tolist()
    pressed = torch.from_numpy(np.stack([space.vector([name]) for name in ("forward", "right", "-camera_yaw")]))
    motions = stabletrain.load("run").embed(pressed[None])[0, :, :3]
    torch.testing.assert_close(motions, torch.diag(torch.tensor([1 / 3.75, -1 / 4, np.radians(5)])).float())


def test_loopnavs_faults_are_taken_only_by_name(cli, small, loops):
    start = ["model.new=null", f"model.checkpoint={small}", "train.targets=6", f"data.path={loops}", *QUICK]
    start += ["eval.loopnav.segmenter=taught", "eval.dino.size=14", "eval.loopnav.benchmark=one.json"]
    clip = next(path for path in sorted(loops.glob("TURN/*/*/*.avi")) if path.stem in (loops / "test.csv").read_text())
    Path("one.json").write_text(json.dumps({"samples": [{"source_video": str(clip)}]}))
    results = {}
    for name in ("pretrain", "faults"):
        cli("train", f"nwm/{name}", *start, f"out={name}")
        results[name] = json.loads(Path(name, "loopnav.json").read_text())
    right, wrong = ("\n".join(result["notes"]) for result in results.values())
    assert all(key in wrong and key not in right for key in ("data.motion", "central_crop", "swapped_colours"))
    assert [result["model"]["sampler"]["motion"] for result in results.values()] == ["steps", "loopnav"]
    assert rows("pretrain", "train")[0]["loss"] != rows("faults", "train")[0]["loss"]
    said = cli("train", "nwm/pretrain", *start, "methods.inverse_prediction=true", "out=no", status=2).err
    assert "needs methods.inverse_prediction=false" in said
