"""`train.strategy=fsdp` on CPU ranks over gloo on loopback. It must give what one rank gives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, finish, launch, rows, same_weights, scores, weights
from test_backbones import LATENT, latent_recipes  # noqa: F401
from tiny import METHODS

import stabletrain
from stabletrain.models.shard_files import Piece, Pieces, joined, shard_file, split, with_shards
from stabletrain.training.callbacks.checkpoints import newest_checkpoint
from stabletrain.utils.errors import UserError
from stabletrain.utils.torch_files import tensors_sha256

FSDP = ["train.strategy=fsdp", "train.devices=2"]
# Only some ranks run the sampler in a step, every gradient is clipped, and ranks have unequal numbers of loops.
HARD = ["train.contexts=pool", "train.ema=0.5", "train.lr=1e-3", "train.gradient_clip=0.01", "train.log_every=1"]


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def assert_same_training(one, other):
    """AdamW's steps hide a gradient's scale, so its moments are compared too."""
    (_, a), (_, b) = newest_checkpoint(Path(one)), newest_checkpoint(Path(other))
    moments = [flat(own["exp_avg"] for _, own in sorted(state["optimizer"]["state"].items())) for state in (a, b)]
    assert a["step"] == b["step"]
    assert (moments[0] - moments[1]).norm() < 0.005 * moments[0].norm()
    start = torch.load(Path(one) / "checkpoints/step-0000000.ckpt")["weights"]
    start = {key: tensor for key, tensor in start.items() if tensor.numel()}
    start, ours, theirs = (flat(run[key] for key in start) for run in (start, weights(one), weights(other)))
    assert (ours - theirs).norm() < 0.01 * (ours - start).norm()
    assert {key: t.shape for key, t in weights(one).items()} == {key: t.shape for key, t in weights(other).items()}
    for key in {"pool", "code_pool"} & a.keys():
        torch.testing.assert_close(a[key].float(), b[key].float(), atol=1 if key == "pool" else 0.01, rtol=0)
    losses = [[row["loss"] for row in rows(run, "train")] for run in (one, other)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def assert_same_scores(one, other):
    a, b = ([loop["values"]["2"]["ws_mse"] for loop in scores(run)["loops"]] for run in (one, other))
    assert a == pytest.approx(b, rel=0.02)


def test_two_ranks_give_one_ranks_weights_and_resume_exactly_or_on_other_ranks(latent_recipes, cli):  # noqa: F811
    command = [*latent_recipes("wan", *(name for name in METHODS if name != "drift"))[1], *HARD, "train.steps=3"]
    command += ["train.batch_size=6", "train.save_every=2", "eval.every=3", "train.checkpoint_activations=true"]
    command += ["methods.error_recycling=true"]
    cli(*command, "out=one")
    finish(launch(*command, *FSDP, "out=two"))
    assert_same_training("one", "two")
    assert_same_scores("one", "two")

    last = Path("two/checkpoints/step-0000003.ckpt")
    common, own = torch.load(last), [torch.load(shard_file(last, rank)) for rank in range(2)]
    assert "pool" not in common
    assert [len(part["pool"]) for part in own] == [3, 3]
    assert not [key for key in common["weights"] if ".blocks." in key]
    assert [len(part["weights"]["transformer.blocks.0.ffn.net.0.proj.weight"]) for part in own] == [11, 10]
    assert same_weights(stabletrain.load(last).state_dict(), weights("two"))

    shutil.copytree("two", "whole")
    shard_file(last, 1).write_bytes(shard_file(last, 1).read_bytes()[:-100])
    with pytest.raises(UserError, match=r"rank-00001\.pt is missing or damaged"):
        stabletrain.load(last)
    for out in ("three", "alone"):
        shutil.copytree("two", out)
    # An earlier step's model is scored at the end, if that was the best.
    best = shutil.copytree("one/model", "two/checkpoints/best", dirs_exist_ok=True)
    note = {"format": 1, "step": 2, "checked": True, "score": "ws_mse", "mean": -1, "undefined": 0}
    Path(best, "best.json").write_text(json.dumps(note))
    assert "Resuming from step 2" in finish(launch(*command, *FSDP, "out=two"))
    assert same_weights(weights("two"), weights("whole"))
    assert scores("two")["best"]["scores"]["ws_mse"]["mean"] == pytest.approx(
        scores("one")["scores"]["ws_mse"]["mean"], rel=0.02
    )
    finish(launch(*command, *FSDP, "train.devices=3", "train.max_device_batch=1", "out=three"))
    cli(*command, "out=alone")
    for out in ("three", "alone"):
        assert_same_training("one", out)


@pytest.mark.parametrize("backbone", LATENT)
def test_lora_is_sharded_too_and_a_rank_may_have_no_loop(backbone, latent_recipes, cli):  # noqa: F811
    command = [*latent_recipes(backbone)[1], *HARD, "train.lora.rank=2", "eval.every=2", "eval.episodes=1"]
    cli(*command, "out=one")
    cli(*command, "out=two", "train.steps=1")  # a run that is not sharded may go on sharded
    finish(launch(*command, *FSDP, "out=two", "train.keep=2"))
    assert_same_training("one", "two")
    assert_same_scores("one", "two")
    model = stabletrain.load("two")
    assert scores("two")["model"]["weights_sha256"] == tensors_sha256(model.state_dict())


def test_a_sharded_checkpoint_of_format_3_opens_whole():
    """Never regenerate these files: they stand for what users have stored. The hash is that of the run's model/."""
    model, state = newest_checkpoint(ROOT / "tests/fixtures/format3/sharded")
    assert tensors_sha256(model.state_dict()).startswith("80f9fb8771eaf33f")
    moments = [own["exp_avg"].shape for own in state["optimizer"]["state"].values()]
    assert sorted(moments) == sorted(weight.shape for weight in model.parameters())
    assert state["step"] == 2
    assert state["pool"].shape == (2, 1, 5, 3, 8, 16)
    assert state["pool"].flatten(1).any(1).all()


@pytest.mark.parametrize("seed", range(5))
def test_any_rows_can_be_read_from_any_split(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "step.ckpt"
    whole = torch.from_numpy(rng.normal(size=(7, 2)))
    parts = whole.tensor_split(sorted(rng.integers(8, size=3).tolist()))
    for rank, part in enumerate(parts):
        common, own = split({"step": 3, "state": {0: {"moment": Piece(part.clone()), "count": 5}}})
        shard_file(path, rank).parent.mkdir(exist_ok=True)
        torch.save(own, shard_file(path, rank))
    state = with_shards(common | {"ranks": len(parts)}, path)
    pieces = state["state"][0]["moment"]
    assert isinstance(pieces, Pieces)
    assert state["state"][0]["count"] == 5
    assert all(torch.equal(pieces[a:b], whole[a:b]) for a in range(9) for b in range(a, 10))
    assert torch.equal(joined(state)["state"][0]["moment"], whole)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.devices=1"], "there is one"),
        ([], "names no blocks"),
        (["train.optimizer=soap", "train.compile=true"], "use adamw; compile"),
        (["eval.graphs=true"], "eval.graphs"),
        (["--plan"], "--plan times one device"),
    ],
)
def test_what_cannot_be_sharded_is_refused_before_anything_is_written(cli, recipe, words, message):
    assert message in " ".join(cli("train", recipe, *FSDP, "out=run", *words, status=2).err.split())
    assert not Path("run").exists()
