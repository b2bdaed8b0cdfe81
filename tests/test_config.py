import pytest
from support import COMMAND, ROOT, finish, launch

from stabletrain import UserError
from stabletrain.config.reference import settings_table
from stabletrain.config.resolve import resolve_recipe
from stabletrain.config.sweep import is_sweep, plan_sweep
from stabletrain.resources import yaml_names


def test_every_shipped_recipe_resolves_and_is_listed(cli):
    names, listing = yaml_names(ROOT / "recipes"), cli("recipes").out
    assert {"quickstart", "doom/pretrain", "doom/da", "csgo/lcl-irp", "atari/irp"} < set(names)
    for name in names:
        assert name in listing
        assert plan_sweep(name, []).points if is_sweep(name) else resolve_recipe(name, []).out


def test_csgo_recipes_have_the_papers_settings():
    config = resolve_recipe("csgo/lcl-irp", [])
    train = config.train
    assert (train.steps, train.batch_size, train.lr, train.targets, train.gradient_clip) == (4000, 128, 1e-4, 5, 10)
    assert config.methods.long_context.length == 16 and config.methods.inverse_prediction
    assert config.eval.length == [16] and config.model.checkpoint.endswith("diamond/csgo/model/csgo.pt")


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
    assert config.methods.refinement.sigma == 0.1 and config.methods.inverse_prediction is None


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
        assert "typer" in imported and not imported & {"torch", "numpy", "lightning"}


def test_the_docs_list_todays_settings():
    assert settings_table() in (ROOT / "docs/settings.md").read_text(encoding="utf-8")
