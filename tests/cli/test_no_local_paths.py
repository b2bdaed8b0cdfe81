"""What is meant to be shared names no folder of the user's machine."""

import shutil
from pathlib import Path

import pytest

from stabletrain.utils.local_paths import without_folders

SECRET = "jane doe"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/nowhere/jane/agent.pt", "agent.pt"),
        ("Settings from /nowhere/jane/model/config.json.", "Settings from config.json."),
        ("The list '~/jane/test.txt' and ../../jane/b.", "The list 'test.txt' and b."),
        ("hf://owner/repo/agent.pt, facebook/dinov2-small, train/3 and 1 / 2", None),
    ],
)
def test_a_path_keeps_only_its_last_name(text, shown):
    assert without_folders({"notes": [text]}) == {"notes": [shown or text]}


def test_reports_scores_tables_and_wandb_name_no_folder(cli, world, recipe, tmp_path, monkeypatch):
    home = shutil.copytree(world, tmp_path / SECRET)
    monkeypatch.chdir(home)
    Path("test.txt").write_text("episode-1\nepisode-2\nepisode-3\n")
    words = [f"data.path={home}/store", f"data.test_split={home}/test.txt", "train.steps=1", "eval.episodes=2"]
    cli("train", recipe, *words, f"model.checkpoint={home}/model", "wandb.mode=offline", f"out={home}/a/run")
    cli("train", recipe, *words, f"model.checkpoint={home}/a/run", "train.lora=true", f"out={home}/b/run")
    cli("evaluate", home / "b/run", f"out={home}/scored")
    cli("compare", home / "a/run", home / "b/run", home / "scored", "out=table")
    cli("export", home / "b/run", "--to", "export")
    patterns = ("**/report.html", "**/scores.json", "table/*.*", "export/*", "**/wandb/**/files/*.*")
    shared = [path for pattern in patterns for path in home.glob(pattern)]
    assert len(shared) > 15
    assert not [path for path in shared if any(word.encode() in path.read_bytes() for word in (SECRET, tmp_path.name))]
    assert "| b/run |" in Path("table/table1.md").read_text()


def test_a_sweep_over_paths_names_its_points_by_their_ends(cli, recipe):
    said = cli("sweep", recipe, "model.checkpoint=/home/jane/a/model,/home/jane/b/model", "out=grid", "--dry-run").out
    assert [line.partition(":")[0] for line in said.splitlines()] == [f"grid/checkpoint={n}_model" for n in "ab"]


def test_a_loops_name_stays_text_in_markdown(cli, finished):
    cli("evaluate", finished("run"), "eval.loop.name=<img src=x>", "out=scored")
    cli("compare", "scored", "out=table")
    assert "&lt;img src=x&gt;" in Path("table/table1.md").read_text()
    assert "<img src=x>" not in Path("table/table1.md").read_text()
