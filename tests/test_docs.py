"""Every command in the docs and in the recipes' headers runs as far as its settings."""

import re
import shutil

import pytest
from shown import commands, shown_in
from support import ROOT, finish, launch

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# The first call that each command makes once its arguments and settings have passed. `train` and `sweep` have
# --dry-run, and `recipes` runs whole.
WORK = {
    "autoencoder": "stabletrain.training.autoencoder.train_autoencoder",
    "compare": "stabletrain.report.comparison.compare",
    "evaluate": "stabletrain.evaluation.saved_models.evaluation_config",
    "export": "stabletrain.export.run.export",
    "generate": "stabletrain.play.generating.generate",
    "import": "stabletrain.data.importing.folders.import_folder",
    "inspect": "stabletrain.report.inspecting.inspect",
    "play": "stabletrain.play.server.play",
    "record": "stabletrain.data.recording.command.record",
    "score": "stabletrain.storage.run_folders.output_folder",
}


@pytest.fixture
def check(cli, monkeypatch):
    def stop(*arguments, **keywords):
        print("reached the work")
        raise SystemExit

    for name in WORK.values():
        monkeypatch.setattr(name, stop)
    monkeypatch.setattr("stabletrain.cli.checks.check_paths", lambda *arguments, **keywords: None)
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    for folder in ROOT.glob("checkpoints/*/recipes"):
        shutil.copytree(folder, folder.relative_to(ROOT))

    def run(words, status=0):
        words = [word for word in words if word != "--plan"]
        if words[0] == "--import":  # registering lasts, so it needs a process of its own
            assert "model:" in finish(launch(*words, "--dry-run"))
        elif words[0] in WORK:
            assert ("reached the work" in cli(*words, status=status).out) == (status == 0), words
        else:
            cli(*words, *["--dry-run"] * (words[0] != "recipes"), status=status)

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if shown_in(page)], ids=lambda page: page.name)
def test_a_pages_commands_are_accepted(check, page):
    for words in shown_in(page):
        check(words)


def test_each_recipes_own_command_is_accepted(check):
    recipes = sorted((ROOT / "recipes").rglob("*.yaml"))
    assert len(recipes) > 30
    recipes += (of_models := sorted(ROOT.glob("checkpoints/*/recipes/*.yaml")))
    assert of_models
    for recipe in recipes:
        shown = list(commands("\n".join(re.findall(r"^#   (.*)", recipe.read_text("utf-8"), re.M))))
        name = re.sub(r"^recipes/(.*)\.yaml$", r"\1", recipe.relative_to(ROOT).as_posix())
        assert any(name in words for words in shown), recipe
        for words in shown:
            check(words)


def test_commands_are_found_and_a_wrong_one_is_caught(check):
    assert ["train", "quickstart"] in shown_in(ROOT / "README.md")
    assert sum(len(shown_in(page)) for page in PAGES) > 40
    for wrong in ("train quickstart train.step=4", "evaluate doom-small eval.protocol=trun", "export run --into x"):
        check(wrong.split(), status=2)


def test_the_links_outside_the_site_lead_somewhere():
    """MkDocs checks those of docs/."""
    for page in (*PAGES[:2], ROOT / "checkpoints/README.md"):
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
            assert (page.parent / target).is_file(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings], anchor
