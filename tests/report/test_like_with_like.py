"""Only what differs in the thing compared is compared, or pooled."""

import csv
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import finish, launch, scores, tiny_model, weights

from stabletrain.loading import save_model
from stabletrain.utils.code_fingerprints import code_fingerprint

QUICK = ["train.steps=1", "eval.episodes=2"]


def table(folder):
    return {row["run"]: row for row in csv.DictReader(Path(folder, "table1.csv").read_text().splitlines())}


def test_the_base_row_is_drawn_as_the_runs_are(cli, recipe, arena, points_in_this_process):
    words = ["model.checkpoint=doom-arena", f"data.path={arena}", "data.test_split=null", "train.batch_size=1"]
    words += ["model.upsampler.sampler.steps=2", "eval.length=1", "eval.context=4", "train.lr=1e-12"]
    cli("sweep", recipe, *words, *QUICK, "sweep.base=true", "sweep.grid.seed=[0]", "out=grid")
    base, run = (float(row["ws_mse"]) for row in table("grid").values())
    assert base == pytest.approx(run, rel=1e-4)


@pytest.mark.parametrize("afresh", [[], ["data.actions=csgo", "model.afresh=actions"]])
def test_runs_from_unlike_bases_are_not_pooled(cli, recipe, afresh):
    for name, seed, base in (("run-0", 0, 0), ("run-1", 1, 0), ("other", 2, 1)):
        save_model(tiny_model(base), Path("b"))
        cli("train", recipe, *QUICK, *afresh, "model.checkpoint=b", f"seed={seed}", f"out={name}")
    cli("compare", "run-0", "run-1", "other", "out=table")
    assert list(table("table")) == ["run (2 seeds)", "other"]


def test_a_sweep_whose_base_has_changed_keeps_its_seeds_apart(cli, recipe, points_in_this_process):
    words = ["sweep", recipe, *QUICK, "model.checkpoint=b", "sweep.base=true", "out=grid"]
    save_model(tiny_model(0), Path("b"))
    cli(*words, "seed=0,1")
    assert list(table("grid")) == ["Base", "seed=0 + seed=1 (2 seeds)"]
    save_model(tiny_model(1), Path("b"))
    assert "Base is left out, since its checkpoint has changed" in cli(*words, "seed=0,1,2").out
    assert list(table("grid")) == ["seed=0 + seed=1 (2 seeds)", "seed=2"]


def test_the_doubt_about_a_bases_data_is_inherited(cli, recipe, finished):
    doubt = "may have seen these episodes"
    cli("train", recipe, *QUICK, f"model.checkpoint={finished('first')}", "out=second")
    cli("export", "second", "--to", "export")
    assert doubt in " ".join(scores("first/evaluations/test-0000000")["notes"])
    assert doubt in " ".join(scores("second")["notes"])
    assert doubt in Path("export/README.md").read_text()
    new = [
        "model.checkpoint=null",
        "model.new.channels=[8,8]",
        "model.new.cond_channels=16",
        "model.frame_size=[12,16]",
    ]
    assert doubt not in cli("train", recipe, *QUICK, *new, "out=new").out


PLUG_IN = """
import torch, stabletrain
from stabletrain.models.extension import Follower, Guidance

WEIGHT = 1.0

def error(x, y):
    return (x - y).abs().mean(dim=(1, 2, 3))

class Bias(Follower):
    def __init__(self, bias):
        self.bias = bias

    def guide(self, action):
        return Guidance(self.bias, lambda estimate, features: estimate)

    def see(self, frame, generated):
        pass

@stabletrain.register_method("mine")
class Mine(stabletrain.Method):
    follows = True

    def __init__(self, model, settings, seed):
        super().__init__(model, settings, seed)
        self.bias = torch.nn.Parameter(torch.zeros(1, model.feature_channels, 1, 1))

    def follow(self, past, noise=None):
        return Bias(self.bias)

    def penalty(self, estimates, previous, targets, true_previous):
        return WEIGHT * (estimates - targets).abs().mean()

@stabletrain.register_distance("l1")
def l1(x, y):
    return error(x, y)
"""
SESSION = """
import json, pathlib, sys, stabletrain, mine
for words in json.loads(sys.argv[1]):
    try:
        stabletrain.train(sys.argv[2], train={"steps": 2}, eval={"episodes": 2, "distances": ["l1"]}, **words)
    except stabletrain.UserError as error:
        print(error)
"""


def with_plug_in(source, recipe, *runs):
    Path("mine.py").write_text(source)
    Path("session.py").write_text(SESSION)
    shutil.rmtree("__pycache__", ignore_errors=True)
    return finish(launch("session", json.dumps(runs), recipe, prefix=[sys.executable, "-m"]))


def test_an_edited_plug_in_neither_resumes_nor_pools_nor_compares(cli, recipe):
    mine = {"methods": {"mine": True}}
    with_plug_in(PLUG_IN, recipe, {"out": "a", **mine}, {"out": "plain"})
    assert weights("a")["extensions.mine.bias"].any()  # a method that follows trains, with no lookback
    cli("compare", "a", "plain", "out=table")
    assert re.search(r"methods\.mine\W+on\W+off", re.sub("<[^>]*>", " ", Path("table/report.html").read_text()))

    edited = PLUG_IN.replace("WEIGHT = 1.0", "WEIGHT = 2.0")
    said = with_plug_in(edited, recipe, {"out": "a", **mine}, {"out": "b", "seed": 1, **mine}, {"out": "plain"})
    assert "methods.mine: the plug-in's code has changed" in said
    assert "Training is finished" in said  # the run that does not use it
    cli("compare", "a", "b", "out=table")
    assert list(table("table")) == ["a", "b"]

    edited = PLUG_IN.replace("(x - y).abs()", "(x - y).square()").replace("Bias(self.bias)", "Bias(self.bias.detach())")
    said = with_plug_in(edited, recipe, {"out": "plain"}, {"out": "c"}, {"out": "idle", **mine})
    assert "eval.l1: the plug-in's code has changed" in said
    assert "methods.mine: its weight bias takes no part in training" in said
    assert "c was scored by other code than plain" in cli("compare", "plain", "c", "out=table", status=2).err


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("WEIGHT * (", "WEIGHT + (", True),
        ("features: estimate)", "features: -estimate)", True),
        ("torch.zeros", "torch.ones", True),
        ("noise=None", "noise=0", True),
        ("WEIGHT = 1.0", "WEIGHT = [2.0]", True),
        ("(x - y).abs()", "(x - y).square()", False),
        ("    follows = True", "    # a remark\n\n    follows = True", False),
    ],
)
def test_a_fingerprint_covers_what_the_code_uses_and_nothing_else(old, new, differs):
    def of(source):
        exec(re.sub("@stabletrain.*", "", source), scope := {"__name__": "theirs"})
        return code_fingerprint(scope["Mine"])

    assert (of(PLUG_IN) != of(PLUG_IN.replace(old, new))) == differs


@pytest.mark.parametrize(
    "source",
    [
        "import torch\nW = torch.tensor([1.0, VALUE])\ndef mine(x): return x * W",
        "from functools import partial\ndef scaled(x, by): return x * by\nmine = partial(scaled, by=VALUE)",
        "class Scale:\n  def __init__(self, by): self.by = by\n  def of(self, x): return x * self.by\n"
        "mine = Scale(VALUE).of",
        "def mine(x): return x in {0, VALUE}",
    ],
    ids=["tensor", "partial", "method", "set"],
)
def test_a_fingerprint_covers_the_values_that_a_function_holds(source):
    def of(value):
        exec(source.replace("VALUE", value), scope := {"__name__": "theirs"})
        return code_fingerprint(scope["mine"])

    assert of("2") == of("2") != of("3")


def test_a_fingerprint_covers_a_module_that_is_imported_late(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def of(value):
        (tmp_path / "late_helper.py").write_text(f"BY = {value}")
        exec("def mine(x):\n  import late_helper\n  return x * late_helper.BY", scope := {"__name__": "theirs"})
        return code_fingerprint(scope["mine"])

    assert of(2) == of(2) != of(3)
