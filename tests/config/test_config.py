import shutil
from pathlib import Path

import pytest
from support import COMMAND, ROOT, finish, launch, scores, snapshot

from stabletrain import UserError
from stabletrain.config.reference import settings_table
from stabletrain.config.resolve import flatten, parse_overrides, resolve_recipe, with_absolute_paths
from stabletrain.config.sweep import is_sweep, plan_sweep
from stabletrain.utils.resources import yaml_names


def test_every_shipped_recipe_resolves_and_is_listed(cli):
    names, listing = yaml_names(ROOT / "recipes"), cli("recipes").out
    assert {"quickstart", "doom/da", "csgo/lcl-irp", "atari/irp"} < set(names)
    for name in names:
        assert name in listing
        assert plan_sweep(name, []).points if is_sweep(name) else resolve_recipe(name, []).out


def test_a_recipe_has_the_methods_that_it_is_named_for():
    words = {"memory": "memory", "lcl": "long_context", "irp": "inverse_prediction", "da": "reverse_augmentation"}
    words |= {"quickstart": "memory", "loopnav": "memory"}
    for name in (name for name in yaml_names(ROOT / "recipes") if not is_sweep(name)):
        methods, named = resolve_recipe(name, []).methods, name.rpartition("/")[2].split("-")
        assert all(getattr(methods, words[word]) for word in named if word in words), name
        assert "control" not in named or not any(getattr(methods, method) for method in words.values()), name


def test_the_csgo_memory_recipe_trains_as_the_measured_one_does():
    csgo, arena = (resolve_recipe(name, []) for name in ("csgo/memory", "arena/memory"))
    assert csgo.methods == arena.methods
    assert csgo.methods.memory.scene
    shared = {"optimizer", "lr", "weight_decay", "gradient_clip", "ema", "targets", "contexts", "pool", "sharpness"}
    assert csgo.train.model_dump(include=shared) == arena.train.model_dump(include=shared)


def test_csgo_recipes_have_the_papers_settings():
    config = resolve_recipe("csgo/lcl-irp", [])
    train = config.train
    assert (train.steps, train.batch_size, train.lr, train.targets, train.gradient_clip) == (4000, 128, 1e-4, 5, 10)
    assert config.methods.long_context.length == 16
    assert config.methods.inverse_prediction
    assert config.eval.length == [16]
    assert config.model.checkpoint.endswith("diamond/csgo/model/csgo.pt")


def test_a_copied_recipe_means_the_same_and_is_not_overwritten(cli):
    cli("recipes", "doom/irp", "--to", "mine.yaml")
    assert resolve_recipe("mine.yaml", ["out=x"]) == resolve_recipe("doom/irp", ["out=x"])
    assert "already exists" in cli("recipes", "doom/da", "--to", "mine.yaml", status=2).err


def test_values_are_yaml():
    words = ["train.lr=3e-4", "eval.distances=[DINO,mse]", "eval.length=8", "methods.refinement=true", "out=010"]
    config = resolve_recipe("doom/irp", [*words, "methods.inverse_prediction=false"])
    assert (config.train.lr, config.eval.distances, config.eval.length, config.out) == (
        3e-4,
        ["dino", "mse"],
        [8],
        "010",
    )
    assert config.methods.refinement.sigma == 0.1
    assert config.methods.inverse_prediction is None


@pytest.mark.parametrize(
    "text", ["d/take #2", "010", "1.10", "1_000", "12:30", "no", "a: b", "[old]", "*x", "bob's", "~"]
)
def test_text_stays_as_typed(text):
    keys = ["data.path", "model.checkpoint", "wandb.name", "eval.dino.model", "eval.loopnav.masks", "actions", "env"]
    assert flatten(parse_overrides([f"{key}={text}" for key in keys])) == dict.fromkeys(keys, text)


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("data.path=null", None),
        ('data.path="null"', "null"),
        ("data.path='a #2'", "a #2"),
        ("data.test_split=0.25", 0.25),
        ("data.test_split=1e-1", 0.1),
        ("data.test_split=010", "010"),
        ("data.test_split=0.5 #2.txt", "0.5 #2.txt"),
        ("data.mirror=*_x", "*_x"),
        ("eval.action=[on, +60, 010]", ["on", "+60", "010"]),
        ("data={path: 010}", "010"),
        ("train.steps=1_000 # more", 1000),
    ],
)
def test_text_may_still_be_unset_quoted_or_listed(word, value):
    assert list(flatten(parse_overrides([word])).values()) == [value]


def test_text_in_a_recipe_stays_as_typed(tmp_path):
    (tmp_path / "010").write_text("action: [on]\nname: 1.10")
    (tmp_path / "a.yaml").write_text("data: {path: 010}\nwandb.name: no\neval.protocol: 010\ntrain.steps: 1_000")
    config = resolve_recipe(str(tmp_path / "a.yaml"), [])
    assert (config.data.path, config.wandb.name, config.train.steps) == ("010", "no", 1000)
    assert (config.eval.action, config.eval.loop.name) == (["on"], "1.10")


def test_evaluate_scores_the_folder_that_was_typed(cli, world):
    shutil.copytree(world / "store", "take #2")
    Path("take").mkdir()
    settings = ["eval.episodes=2", "eval.length=2", "eval.distances=mse"]
    cli("evaluate", world / "model", "data.path=take #2", *settings, "out=scored")
    assert scores("scored")["scores"]["ws_mse"]["n"] == 2


def test_a_sweeps_text_stays_as_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = plan_sweep("doom/irp", ["model.checkpoint=010,bob's #2,ann's,'a,b'", "data.path=d #1"]).points
    assert [point.training.model.checkpoint for point in points] == ["010", "bob's #2", "ann's", "a,b"]
    assert {point.scoring["data"]["path"] for point in points} == {"d #1"}
    Path("grid/length=4,seed=1").mkdir(parents=True)
    points = plan_sweep("doom/irp", ["model.checkpoint=grid/length=4,seed=1", "seed=1,2"]).points
    assert [point.training.model.checkpoint for point in points] == ["grid/length=4,seed=1"] * 2
    Path("a.yaml").write_text("sweep: {grid: {model.checkpoint: [010, 1.10]}}")
    assert [point.training.model.checkpoint for point in plan_sweep("a.yaml", []).points] == ["010", "1.10"]


def test_a_sweeps_base_is_told_all_that_describes_its_checkpoint():
    def bases(*words):
        return [point for point in plan_sweep("dmlab/table1", words).points if point.trained_in is None]

    assert [base.scoring["model"]["action_alignment"] for base in bases("model.action_alignment=out_of")] == [
        "out_of"
    ] * 2
    assert [base.training.model.checkpoint for base in bases("model.checkpoint=a,b")] == ["a", "b"] * 2


@pytest.mark.parametrize(
    ("first", "world", "stages"),
    [
        ("doom-small", "arena", "motion pretrain upsampler follow rooms settle polish sharpen"),
        ("doom-arena", "mazes", "motion steady upsampler"),
    ],
)
def test_a_bundled_models_stage_starts_where_the_one_before_ends(first, world, stages):
    files = (ROOT / f"checkpoints/doom-{world}/recipes/{world}-{name}.yaml" for name in stages.split())
    configs = [resolve_recipe(str(file), []) for file in files]
    assert [config.model.checkpoint for config in configs] == [first, *(config.out for config in configs[:-1])]


def test_paths_are_stored_as_absolute_ones_and_names_as_they_are(cli):
    Path("csgo").mkdir()  # a data folder, where the setting means the shipped action space
    Path("features.safetensors").touch()
    Path("prompt.safetensors").touch()
    words = ["data.path=csgo", "data.actions=csgo", "model.checkpoint=doom-small", "wandb.name=csgo"]
    words += ["methods.drift.features=features.safetensors", "model.wan.prompt_embedding=prompt.safetensors"]
    stored = flatten(with_absolute_paths(resolve_recipe("doom/control", words)).model_dump())
    expected = [str(Path.cwd() / "csgo"), "csgo", "doom-small", "csgo"]
    expected += [str(Path.cwd() / name) for name in ("features.safetensors", "prompt.safetensors")]
    assert [stored[word.partition("=")[0]] for word in words] == expected


def test_a_moved_run_goes_on_where_it_lies(cli, recipe):
    cli("train", recipe, "out=run", "train.steps=1", "eval.every=0")
    shutil.copytree("run", "copy")
    original = snapshot("run")
    assert "Resuming from step 1" in cli("train", "copy/config.yaml", "train.steps=2").out
    assert Path("copy/checkpoints/step-0000002.ckpt").exists()
    assert snapshot("run") == original
    Path("run").rename("moved")
    assert "Training is finished" in cli("train", "moved/config.yaml").out
    assert not Path("run").exists()
    assert resolve_recipe("moved/config.yaml", ["out=new"]).out == "new"


LIMITS = {
    "seed": 2**64 - 1,
    "model.new.context_length": 1024,
    "model.new.channels": 8192,
    "model.upsampler.new.depth": 64,
    "model.frame_size": 4096,
    "model.sampler.steps": 10_000,
    "model.sampler.uncertainty_scale": 10_000,
    "data.record.episodes": 1_000_000,
    "methods.long_context.length": 1024,
    "train.devices": 256,
    "train.pool.streams": 4096,
    "eval.validation_episodes": 100_000,
}


@pytest.mark.parametrize("key", LIMITS)
def test_a_limit_is_applied_and_listed(key):
    def word(value):
        return f"{key}={[value] * 2 if key.endswith(('frame_size', '.channels')) else value}"

    limit, row = LIMITS[key], next(row for row in settings_table().splitlines() if f"`{key}` |" in row)
    assert f"At most {limit:,}" in row
    wide = ["model.new.cond_channels=2048", "model.new.context_length=64"] if key.startswith("model.new") else []
    assert resolve_recipe("csgo/control", [*wide, word(limit)]).out
    with pytest.raises(UserError, match=f"{key}: got .* over the limit of {limit:,}"):
        resolve_recipe("csgo/control", [word(limit + 1)])


@pytest.mark.parametrize(
    "command",
    [
        "evaluate doom-small eval.episodes=10000000",
        "train quickstart train.batch_size=100000000",
        "train quickstart methods.long_context.length=10000",
        "train quickstart model.new.channels=[8,8,8,8,8,8,8,8,8,8,8,8,8]",
        f"train quickstart train.steps={10**30}",
        "sweep doom/irp train.targets=1,100000",
        "record frame_size=[100000,100000]",
        "record episodes=100000000",
        "import clips actions=csgo frame_size=[100000,100000]",
    ],
)
def test_every_command_refuses_what_is_over_a_limit(cli, command):
    message = cli(*command.split(), status=2).err
    assert command.split()[-1].partition("=")[0] in message
    assert "over the limit" in message
    assert not snapshot(".")


def test_a_recipe_as_windows_saves_it(tmp_path):
    (tmp_path / "a.yaml").write_bytes("\ufeff# é\r\n\r\nextends: doom/irp\r\ntrain.steps: 7\r\n".encode())
    assert resolve_recipe(str(tmp_path / "a.yaml"), []).train.steps == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train:\n  steps: 5\n  steps: 6", "line 3.*steps is given twice"),
        ("train:\n\tsteps: 5", "line 2"),
        ("train: {lr: '0,001'}", "train.lr: got '0,001'"),
        ("Train: {Steps: 5}", "Did you mean train.steps"),
        ("extends: a.yaml", "extends itself"),
        ("", "no `key: value`"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed: " + "[" * 5000 + "]" * 5000, "nested over"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28)), "100,000 values"),
        ("#" * 2_000_000, "1 MiB"),
        ("format: 2", "Upgrade"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_recipe_names_its_cause(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        resolve_recipe(str(tmp_path / "a.yaml"), [])


def test_help_and_dry_runs_import_nothing_heavy():
    for words in (["--help"], ["train", "quickstart", "--dry-run"]):
        output = finish(launch(*words, prefix=[COMMAND[0], "-X", "importtime", *COMMAND[1:]]))
        imported = {line.rpartition("|")[2].strip() for line in output.splitlines() if line.startswith("import time")}
        assert "typer" in imported
        assert not imported & {"torch", "numpy", "lightning"}


def test_the_docs_list_todays_settings():
    assert settings_table() in (ROOT / "docs/settings.md").read_text(encoding="utf-8")
