"""Wan against diffusers' own classes, and from a video model to a scored world model. See also test_backbones.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan, FlowMatchEulerDiscreteScheduler
from huggingface_hub.utils import filter_repo_objects
from safetensors.torch import load_file, save_file
from support import CSGO, LEFT, RIGHT, random_frames, same_weights, scores, store_of, weights
from test_backbones import turning_episodes
from tiny_wan import TEXT_WIDTH, tiny, write_pipeline
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

import stabletrain
from stabletrain.config.methods import MethodSettings
from stabletrain.loading import save_model
from stabletrain.methods import set_methods
from stabletrain.models.codecs.conditions import Conditions
from stabletrain.utils.errors import UserError
from stabletrain.utils.randomness import Noise


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A whole pipeline's folder, and the pipeline."""
    words = Tokenizer(models.WordLevel({"<pad>": 0, "</s>": 1, "<unk>": 2, "a": 3, "maze": 4}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    torch.manual_seed(0)
    config = UMT5Config(vocab_size=5, d_model=TEXT_WIDTH, d_kv=4, d_ff=8, num_layers=1, num_heads=1)
    encoder = UMT5EncoderModel(config).eval()
    folder = tmp_path_factory.mktemp("wan") / "pipeline"
    return folder, write_pipeline(folder, PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>"), encoder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("tiny-wan"))


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def conditions(model, context, actions):
    own, inverse = (torch.zeros(x.shape[:2], dtype=torch.bool) for x in (context, actions))
    return Conditions(context, own, actions, inverse, model.embed(actions), [[]])


@torch.no_grad()
def test_at_attachment_without_causality_it_is_diffusers_own_network(saved):
    folder, pipeline = saved
    model = stabletrain.load(folder, wan={"causal": False, "prompt": "a maze"})
    model.reset_actions(CSGO)
    x, levels, actions = randn(2, 3, 4, 4, 6), randn(2, 3).sigmoid(), randn(2, 8, CSGO.size)
    prompt = pipeline.encode_prompt(["a maze"] * 2, do_classifier_free_guidance=False, max_sequence_length=512)[0]
    arguments = x.transpose(1, 2), 1000 * levels.repeat_interleave(6, dim=1), prompt
    expected = pipeline.transformer(*arguments).sample.transpose(1, 2)
    torch.testing.assert_close(model.denoise(x, levels, actions), expected)
    torch.testing.assert_close(model.transformer(*arguments).sample.transpose(1, 2), expected)

    model.register_to_config(causal=True)  # now it is diffusers' network under a mask
    frame = torch.arange(18) // 6
    hooks = [
        block.attn1.register_forward_pre_hook(lambda _, given: (given[0], None, frame <= frame[:, None], given[3]))
        for block in pipeline.transformer.blocks
    ]
    masked = pipeline.transformer(*arguments).sample.transpose(1, 2)
    for hook in hooks:
        hook.remove()
    torch.testing.assert_close(model.denoise(x, levels, actions), masked)
    assert (masked - expected).abs().max() > 0.01


@torch.no_grad()
def test_a_latent_decodes_as_in_diffusers_pipeline_and_encoding_is_its_counterpart(saved):
    folder, pipeline = saved
    codec, call = stabletrain.load(folder).codec, {"prompt_embeds": randn(1, 3, TEXT_WIDTH), "guidance_scale": 1}
    call |= {"height": 16, "width": 16, "num_frames": 9, "num_inference_steps": 1, "latents": randn(1, 4, 3, 4, 4)}
    latents, video = (pipeline(**call, output_type=kind).frames for kind in ("latent", "pt"))
    latents, video = latents.transpose(1, 2), 2 * video - 1
    torch.testing.assert_close(codec.decode(latents), video)
    torch.testing.assert_close(codec.decode(latents[:, 2:], after=latents[:, :2]), video[:, 5:])
    expected = pipeline.vae(video.transpose(1, 2)).sample.transpose(1, 2)
    torch.testing.assert_close(codec.reconstruct(video), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_each_action_steers_its_own_latent_frame_and_none_before(model):
    x, levels, actions = randn(1, 3, 4, 2, 4), torch.full((1, 3), 0.5), torch.zeros(1, 8, CSGO.size)
    plain, results = model.denoise(x, levels, actions), []
    for step in range(8):
        results.append(
            model.denoise(x, levels, actions.index_copy(1, torch.tensor(step), torch.tensor(LEFT)[None, None]))
        )
        assert (results[-1] != plain).flatten(2).any(dim=2)[0].tolist() == [False, step < 4, True]
    assert len(torch.stack(results).unique(dim=0)) == 8


@pytest.mark.parametrize("causal", [True, False])
@torch.no_grad()
def test_the_sampler_is_diffusers_euler_scheduler_on_the_whole_clip(saved, causal):
    own = {"causal": causal, "prompt_embedding": str(saved[0] / "prompt.safetensors")}
    model = stabletrain.load(saved[0], sampler={"steps": 4}, wan=own)
    model.reset_actions(CSGO)
    model.actions.to_time.weight.copy_(0.05 * randn(24, 512))
    context, actions, keys = randn(2, 2, 4, 2, 4), randn(2, 8, CSGO.size), [(0,), (1,)]
    prepared = model.prepare(conditions(model, context, actions))

    def expected(z, first):
        scheduler = FlowMatchEulerDiscreteScheduler(shift=5.0)  # as in the pipeline's scheduler
        scheduler.set_timesteps(sigmas=list(first * np.array([1, 0.75, 0.5, 0.25])))
        for t in scheduler.timesteps:
            levels = torch.tensor([[0, 0, t / 1000]] * 2)
            v = model.denoise(torch.cat([context, z[:, None]], dim=1), levels, actions)[:, -1]
            z = scheduler.step(v, t, z).prev_sample
        return z

    torch.testing.assert_close(model.sample(prepared, Noise(keys)), expected(Noise(keys).normal(4, 2, 4), 1))
    noised = randn(2, 4, 2, 4, seed=1)  # σ = 1 is level 1/2, which is 1/6 before the shift
    torch.testing.assert_close(model.sample(prepared, Noise(keys), (noised, 1.0)), expected(noised / 2, 1 / 6))


@pytest.mark.parametrize("noises_context", [False, True])
def test_a_network_that_knows_the_clip_has_no_loss(model, monkeypatch, noises_context):
    clip, seen = randn(64, 4, 4, 2, 4), []

    def all_knowing(z, levels, *_):
        seen.append(levels)
        return ((z - clip) / levels[..., None, None, None]).nan_to_num(), z

    given = conditions(model, clip[:, :2], torch.zeros(64, 12, CSGO.size))
    given.guides, given.own[:, 1] = [[], []], True
    monkeypatch.setattr(model, "_run", all_knowing)
    monkeypatch.setattr(
        model, "_internal_dict", type(model.config)(model.config, training_noise={"context": noises_context})
    )
    errors, estimates, _ = model.learn(clip[:, 2:], given, Noise([(row,) for row in range(64)]))
    assert errors.max() < 1e-6
    torch.testing.assert_close(estimates, clip[:, 2:])
    noised = (seen[0] > 0).float().mean(dim=0).tolist()
    assert noised == [pytest.approx(0.5 * noises_context, abs=0.2 * noises_context), 0, 1, 1]
    assert seen[0][:, 2:].median() == pytest.approx(5 / 6, abs=0.06)


def test_lengths_do_not_round_and_the_last_chunk_holds_its_last_action(model):
    frames, past = random_frames(1, 3, 3, 8, 16), [LEFT, LEFT]
    loop = [LEFT] * 3 + [RIGHT] * 3
    video = model.rollout(frames, [past + loop])
    assert video.shape == (1, 6, 3, 8, 16)
    assert torch.equal(video, model.rollout(frames, [past + loop + [RIGHT] * 2])[:, :6])
    assert not torch.equal(video[:, 4:], model.rollout(frames, [past + loop + [LEFT] * 2])[:, 4:6])
    world = model.start(frames, [past])
    assert [torch.equal(world.step([a]), video[:, t]) for t, a in enumerate(loop)] == [False] * 3 + [True] * 3


def test_the_recipe_makes_a_world_model_that_needs_no_text_encoder(saved, model, cli):
    shutil.copytree(saved[0], "wan")
    store_of(Path("data"), list(turning_episodes(model)))
    assert "takes no actions" in cli("inspect", "wan").out
    assert "train wan/actions" in cli("evaluate", "wan", "data.path=data", status=2).err
    words = ["model.checkpoint=wan", "data.path=data", "model.frame_size=[8,16]", "model.wan.context_length=5"]
    words += ["train.batch_size=2", "train.accelerator=cpu", "train.lr=0.01", "train.warmup_steps=0"]
    words += ["model.sampler.steps=1", "eval.episodes=2", "eval.validation_episodes=2", "eval.length=3"]
    command = [
        "train",
        "wan/actions",
        *words,
        "eval.distances=[mse]",
        "eval.context=5",
        "wandb.mode=disabled",
        "out=run",
    ]
    cli(*command, "train.steps=1")
    shutil.rmtree("wan/text_encoder")
    cli(*command, "train.steps=2", f"model.autoencoder={shutil.move('wan/vae', 'moved')}")
    stored = weights("run")
    assert stored["prompt"].shape == (512, TEXT_WIDTH)
    assert stored["actions.to_time.weight"].any()
    assert all(key.startswith(("prompt", "actions.")) or (".attn1." in key and ".lora_" in key) for key in stored)
    cli("export", "run", "--to", "exported")
    cli("evaluate", "run", "out=again")
    assert scores("again")["scores"] == scores("run")["scores"]
    cli("train", "wan/memory", *command[2:], "model.checkpoint=run", "train.steps=1", "eval.every=0", "out=memory")
    assert torch.equal(stabletrain.load("memory").prompt, stored["prompt"])
    shutil.rmtree("wan/transformer")
    frames, exported = random_frames(1, 1, 3, 8, 16), stabletrain.load("exported")
    assert not torch.equal(*(exported.rollout(frames, [[action] * 4]) for action in (LEFT, RIGHT)))
    with pytest.raises(UserError, match=r"text_encoder/.*prompt_embedding"):
        stabletrain.load("exported", wan={"prompt": "a maze"})


@pytest.fixture
def repository(saved, monkeypatch, tmp_path):
    """A copy of the pipeline, which every repository on the Hub holds. Downloads go to `snapshot` beside it."""
    folder, snapshot = shutil.copytree(saved[0], tmp_path / "repository"), tmp_path / "snapshot"

    def download(repo, revision, allow_patterns):
        files = [str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]
        for name in filter_repo_objects(files, allow_patterns=allow_patterns):
            (snapshot / name).parent.mkdir(exist_ok=True, parents=True)
            shutil.copy(folder / name, snapshot / name)
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return folder


def downloaded_weights(repository):
    snapshot = repository.with_name("snapshot")
    return {file.relative_to(snapshot) for file in snapshot.rglob("*.safetensors")}


@pytest.mark.parametrize("inner", ["", "/transformer"])
def test_from_the_hub_come_the_small_files_and_only_the_weights_that_are_needed(saved, repository, inner):
    needed = {file.relative_to(repository) for file in repository.glob("transformer/*.safetensors")}
    saved[1].transformer.save_pretrained(repository / "transformer", variant="fp16", max_shard_size="30KB")
    model = stabletrain.load(f"hf://me/wan@v1{inner}")
    assert downloaded_weights(repository) == needed
    assert model.codec.reference == "hf://me/wan@v1/vae"
    assert model.config["shift"] == 5
    assert model.encode(torch.zeros(1, 5, 3, 8, 8)).shape == (1, 2, 4, 2, 2)
    assert len(stabletrain.load(f"hf://me/wan@v1{inner}", wan={"prompt": "a maze"}).prompt) == 512


@pytest.mark.parametrize("inner", ["", "/transformer", "/transformer_2"])
def test_two_transformers_on_the_hub_are_refused_before_any_weights_are_downloaded(repository, inner):
    shutil.copytree(repository / "transformer", repository / "transformer_2")
    with pytest.raises(UserError, match="two transformers"):
        stabletrain.load(f"hf://me/wan{inner}")
    assert not downloaded_weights(repository)


def test_a_variant_in_shards_loads_from_the_hub(saved, repository):
    shutil.rmtree(repository / "transformer")
    saved[1].transformer.save_pretrained(repository / "transformer", variant="bf16", max_shard_size="30KB")
    assert same_weights(stabletrain.load("hf://me/wan").transformer.state_dict(), saved[1].transformer.state_dict())


def test_a_large_export_is_in_shards_and_loads_from_the_hub_with_its_autoencoder(model, repository, cli, monkeypatch):
    save_model(model, Path("model"))
    shutil.rmtree(repository)
    monkeypatch.setattr("stabletrain.loading.saving.SHARD_SIZE", "50KB")
    cli("export", "model", "--to", repository)
    shards = list(repository.glob("*-of-*.safetensors"))
    assert len(shards) > 1
    clip = random_frames(1, 1, 3, 8, 16), [[LEFT] * 4]
    assert torch.equal(stabletrain.load("hf://me/export").rollout(*clip), model.rollout(*clip))
    shards[0].unlink()
    assert "shards are missing" in cli("inspect", repository, status=2).err


def _edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def _edit_tensors(folder, change):
    file = min(folder.glob("*.safetensors"))
    save_file(change(load_file(file)), file)


@pytest.mark.parametrize(
    ("damage", "settings", "message"),
    [
        (lambda f: shutil.copytree(f / "transformer", f / "transformer_2"), {}, "two transformers"),
        (lambda f: _edit(f / "transformer/config.json", in_channels=9), {}, "image-to-video"),
        (lambda f: _edit(f / "transformer/config.json", num_layers=1), {}, "unexpected, such as blocks.1"),
        (lambda f: _edit(f / "transformer/config.json", num_layers=3), {}, "missing, such as blocks.2"),
        (lambda f: _edit_tensors(f / "transformer", lambda t: dict([*t.items()][1:])), {}, "1 tensor.s. are missing"),
        (lambda f: min((f / "transformer").glob("*.safetensors")).write_bytes(b"cut"), {}, "cannot be read"),
        (lambda f: shutil.rmtree(f / "vae"), {}, "needs its autoencoder"),
        (lambda f: None, {"heads": 3}, "config says 2"),
        (lambda f: None, {"frame_size": [30, 56]}, r"multiples of 8.*\[32, 56\]"),
        (lambda f: None, {"wan": {"context_length": 16}}, "13 or 17"),
        (lambda f: None, {"wan": {"prompt": "a", "prompt_embedding": "b"}}, "both set"),
        (lambda f: None, {"wan": {"prompt_embedding": "vae/config.json"}}, "cannot be read as a prompt"),
        (lambda f: save_file({"a": torch.zeros(3, 5)}, f / "p"), {"wan": {"prompt_embedding": "p"}}, r"\(tokens, 8\)"),
        (lambda f: None, {"autoencoder": "transformer"}, "holds no AutoencoderKLWan"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(saved, tmp_path, monkeypatch, damage, settings, message):
    damage(folder := shutil.copytree(saved[0], tmp_path / "wan"))
    monkeypatch.chdir(folder)
    with pytest.raises(UserError, match=message):
        stabletrain.load(folder, **settings).pin_codec()


def test_wan_2_2s_kind_of_autoencoder_has_cells_of_16_pixels(saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "wan", ignore=shutil.ignore_patterns("vae"))
    shape = {"base_dim": 4, "z_dim": 4, "num_res_blocks": 1, "is_residual": True, "patch_size": 2}
    vae = AutoencoderKLWan(**shape, in_channels=12, out_channels=12, latents_mean=[0] * 4, latents_std=[1] * 4)
    vae.save_pretrained(folder / "vae")
    model = stabletrain.load(folder)
    latents = model.encode(torch.zeros(1, 5, 3, 32, 64))
    assert latents.shape == (1, 2, 4, 2, 4)
    assert model.codec.decode(latents).shape == (1, 5, 3, 32, 64)
    with pytest.raises(UserError, match="multiples of 32"):
        stabletrain.load(folder, frame_size=[48, 64])
    with pytest.raises(UserError, match="every 4×16×16 pixels, but this model takes 4 channels of every 4×4×4"):
        stabletrain.load(saved[0], autoencoder=str(folder / "vae")).pin_codec()


def test_other_latent_statistics_are_another_autoencoder(saved, tmp_path):
    model = stabletrain.load(saved[0])
    model.pin_codec()
    _edit(shutil.copytree(saved[0] / "vae", tmp_path / "vae") / "config.json", latents_std=[1] * 4)
    model.change_codec(reference=str(tmp_path / "vae"))
    with pytest.raises(UserError, match="is not the autoencoder"):
        model.pin_codec()


def test_long_context_comes_in_chunks_and_comes_off_again(saved):
    model = stabletrain.load(saved[0])
    with pytest.raises(UserError, match="29 or 33"):
        set_methods(model, MethodSettings(long_context={"length": 32}))
    set_methods(model, MethodSettings(long_context={"length": 33}))
    assert model.context_length == 33
    set_methods(model, MethodSettings(long_context=False))
    assert model.context_length == 17
