"""No command removes or replaces a file that it cannot show it wrote."""

import shutil
from pathlib import Path

import pytest
from support import scores, snapshot


@pytest.mark.parametrize("spelling", ["results", "new/../results", "link", "new/../link", "results/new/.."])
def test_every_command_refuses_a_folder_of_the_users_however_it_is_spelt(cli, finished, recipe, world, spelling):
    finished("run")
    Path("results/model").mkdir(parents=True)
    for name in ("config.yaml", "model/config.json", "report.html", "contact-sheet.png", "walk.mp4"):
        Path("results", name).write_text("mine")
    Path("link").symlink_to("results")
    before, out = snapshot("."), f"out={spelling}"
    for command in (
        ["train", recipe, out],
        ["train", recipe, out, "--plan"],
        ["sweep", recipe, "seed=0,1", out],
        ["autoencoder", "oasis/doom-autoencoder", out],
        ["evaluate", "run", out],
        ["score", "run", out],
        ["compare", "run", out],
        ["inspect", world / "store", out],
        ["record", "episodes=1", out],
        ["record", "episodes=1", "format=teco", out],
        ["import", "run", "actions=csgo", out],
        ["export", "run", "--to", spelling],
        ["export", "run", "--format", "diamond", "--to", f"{spelling}/report.html"],
        ["generate", "run", "--to", f"{spelling}/walk.mp4"],
        ["recipes", "quickstart", "--to", f"{spelling}/config.yaml"],
    ):
        assert "Nothing was overwritten" in cli(*command, status=2).err, command
    assert snapshot(".") == before
    assert not Path("new").exists()


def test_a_new_place_behind_a_missing_folder_or_a_link_is_written_where_it_points(cli, finished):
    Path("disk").mkdir()
    Path("link").symlink_to("disk")
    cli("export", finished("run"), "--to", "link")
    cli("export", "run", "--to", "new/../fresh")
    assert Path("disk/config.json").is_file()
    assert Path("fresh/config.json").is_file()
    assert not Path("new").exists()


def test_files_added_to_a_run_outlast_its_further_training(cli, finished, recipe):
    run = finished("run")
    added = [run / name for name in ("model/NOTES.md", "model/plots/a.png", "horizon.pdf", "figure.png")]
    added.append(run / "checkpoints/step-0000003-paper.shards/rank-0.pt")
    Path("run/model/config.json").write_text("edited")
    for path in added:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    Path("run/report.html").write_text("annotated")
    cli("train", recipe, "out=run", "train.steps=7")
    assert [path.read_text() for path in added] == ["mine"] * 5
    assert [path.read_text() for path in Path("run/kept").glob("config-*.json")] == ["edited"]
    assert Path("run/kept/report-1.html").read_text() == "annotated"
    assert scores("run")["step"] == 7


@pytest.mark.plots
def test_a_comparison_keeps_an_edited_table_and_drops_only_its_own_stale_figures(cli, finished):
    finished("a"), finished("b", "train.lr=2e-3"), shutil.copytree("a", "c")
    cli("compare", "a", "b", "out=table")
    assert Path("table/against-train.lr.png").exists()
    Path("table/against-time.png").write_text("mine")
    Path("table/table1.tex").write_text("with a caption")
    cli("compare", "a", "c", "out=table")
    assert [path.name for path in Path("table").glob("against-*")] == ["against-time.png"]
    assert {path.name: path.read_text() for path in Path("table/kept").iterdir()} == {"table1-1.tex": "with a caption"}
    assert "tabular" in Path("table/table1.tex").read_text()


def test_an_edit_of_a_runs_own_config_does_not_slip_into_its_resumption(cli, finished):
    config = finished("run") / "config.yaml"
    config.write_text(config.read_text().replace("lr: 0.001", "lr: 0.002"))
    assert "train.lr: was 0.001, now 0.002" in cli("train", config, "train.steps=7", status=2).err
