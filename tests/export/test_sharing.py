"""Model cards, and uploads through the real client to a mock of the Hub."""

import json
import shutil
import socket
import threading
from pathlib import Path

import pytest
from hub_server import TOKEN, Hub, Repository
from huggingface_hub import ModelCard, constants
from markdown_it import MarkdownIt
from support import ROOT, VECTORS, same_weights, scores

import stabletrain
from stabletrain.config.yaml_files import dump_yaml, read_yaml
from stabletrain.report.text import score_text


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The client is pointed at the mock, has only the mock's token, and can look up no other host."""
    server, look_up = Hub(), socket.getaddrinfo

    def only_the_mock(host, port, *args, **options):
        assert (host, port) == server.server_address
        return look_up(host, port, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_mock)
    settings = {"ENDPOINT": server.url, "HF_TOKEN_PATH": str(tmp_path / "no-token"), "HF_HUB_OFFLINE": False}
    for name, value in (settings | {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True}).items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def shown(card):
    """The text that a reader sees, and the kinds of markup in it."""
    blocks = MarkdownIt().enable("table").parse(ModelCard(Path(card).read_text(encoding="utf-8")).text)
    spans = [span for block in blocks for span in block.children or []]
    return "\n".join(span.content for span in spans), {token.type for token in blocks + spans}


def ws_text(record):
    return score_text(record["scores"]["ws_mse"])


def test_every_format_has_a_card_with_the_scores_of_its_own_weights(cli, finished):
    record = scores(finished("run"))
    cli("export", "run", "--to", "folder", "--licence", "MIT")
    cli("export", "run", "--format", "diamond", "--to", "agent.pt")
    cli("export", "folder", "--to", "again")
    assert record["flags"]
    for card, licence in (("folder/README.md", "mit"), ("agent.md", "unknown"), ("again/README.md", "mit")):
        text = shown(card)[0]
        assert ws_text(record) in text
        assert all(flag["reason"] in text for flag in record["flags"])
        assert "checkpoint called model" in text
        assert "dataset called store" in text
        assert ModelCard.load(card).data.license == licence
        assert f"licence\n{licence}" in text.lower()
    cli("export", "run/checkpoints/step-0000003.ckpt", "--to", "earlier")
    assert "no scores of these weights" in shown("earlier/README.md")[0]
    shutil.copy("earlier/diffusion_pytorch_model.safetensors", "folder")
    cli("export", "folder", "--to", "changed")
    assert ws_text(record) not in shown("changed/README.md")[0]


def test_a_card_says_what_is_unknown_or_unchecked(cli):
    cli("export", VECTORS / "atari-tiny.pt", "--to", "folder")
    assert all(f"{title}\nUnknown" in shown("folder/README.md")[0] for title in ("Base", "Data", "Scores", "Licence"))
    old = ROOT / "tests/fixtures/format1/run"
    cli("export", old, "--to", "old")
    assert f"{scores(old)['scores']['ws_mse']['mean']:.3f}" in shown("old/README.md")[0]
    assert "Flags\nnot checked" in shown("old/README.md")[0]
    Path("notes.md").write_text("mine")
    assert "notes.md already exists" in cli("export", old, "--format", "diamond", "--to", "notes.pt", status=2).err


def test_scores_with_refinement_are_not_claimed_for_upstreams_sampler(cli, finished):
    run = finished("run", "methods.refinement=true", "train.steps=1", "eval.episodes=2")
    cli("export", run, "--format", "diamond", "--to", "agent.pt")
    assert "do not hold for upstream's sampler" in shown("agent.md")[0]
    cli("export", "agent.pt", "--to", "folder")
    assert "no scores of these weights" in shown("folder/README.md")[0]


def test_a_lora_run_whose_base_has_moved_keeps_its_scores(cli, recipe, world):
    shutil.copytree(world / "model", "base")
    cli("train", recipe, "out=run", "model.checkpoint=base", "train.lora=true", "train.steps=2", "eval.episodes=2")
    Path("base").rename("moved")
    cli("export", "run", "--to", "folder", "--base", "moved")
    assert ws_text(scores("run")) in shown("folder/README.md")[0]
    assert str(Path.cwd()) not in Path("folder/README.md").read_text()


def test_users_text_stays_text(cli, finished):
    name, config = "<img src=x> [a](b) *c* `d` | e\n---\n# f", finished("run") / "config.yaml"
    settings = read_yaml(config)
    settings["data"]["path"], settings["model"]["checkpoint"] = f"/secret/{name}", "hf://someone/base/agent.pt"
    config.write_text(dump_yaml(settings))
    cli("export", "run", "--to", "folder")
    text, markup = shown("folder/README.md")
    assert " ".join(name.split()) in text
    assert not markup & {"html_inline", "html_block", "link_open", "em_open", "hr"}
    assert ModelCard.load("folder/README.md").data.base_model == "someone/base"
    assert "no licence's name" in cli("export", "run", "--to", "other", "--licence", "a\nb: c", status=2).err


@pytest.mark.parametrize(
    ("format", "options", "names"),
    [
        ("diffusers", [], {"config.json", "diffusion_pytorch_model.safetensors"}),
        ("diamond", ["--public"], {"model.ckpt", "model.yaml"}),
    ],
)
def test_an_upload_is_private_unless_asked_and_names_no_local_path(cli, finished, hub, world, format, options, names):
    run = finished("run").absolute()
    output = cli("export", run, "--format", format, "--to", "hf://me/model", *options).out
    repository = hub.repositories["me/model"]
    assert repository.private == (not options)
    assert ("public" if options else "private") in output
    assert repository.files.keys() == names | {"README.md", ".gitattributes"}
    assert list(Path().iterdir()) == [Path("run")]
    Path("copy").mkdir()
    for name, content in repository.files.items():
        assert str(world.parent).encode() not in content
        assert world.name.encode() not in content
        Path("copy", name).write_bytes(content)
    copy = stabletrain.load("copy" if format == "diffusers" else "copy/model.ckpt")
    assert same_weights(copy.state_dict(), stabletrain.load(run).state_dict())
    assert ws_text(scores(run)) in shown("copy/README.md")[0]


def test_an_upload_in_oasiss_format_has_the_name_that_upstream_gives_it(cli, hub):
    cli("export", ROOT / "tests/vectors/oasis/dit.safetensors", "--format", "oasis", "--to", "hf://me/model")
    assert {"oasis500m.safetensors", "oasis500m.yaml"} < hub.repositories["me/model"].files.keys()


def test_an_upload_neither_publishes_by_accident_nor_overwrites(cli, hub, world):
    def upload(name, *options, status=2):
        return cli("export", world / "model", "--to", f"hf://{name}", *options, status=status).err

    def existing():
        return {
            "me/open": Repository(False),
            "me/closed": Repository(True),
            "me/full": Repository(True, {"config.json": b"theirs"}),
        }

    hub.repositories = existing()
    assert "Add --public" in upload("me/open")
    assert "is private" in upload("me/closed", "--public")
    assert "already holds config.json" in upload("me/full")
    assert "token may write there" in upload("you/model")
    assert all("hf://owner/repo" in upload(name) for name in ("me", "me/model/inner", "me/a b"))
    assert "cannot be exported" in upload("me/new", "--format", "onnx")
    assert hub.repositories == existing()
    assert not hub.blobs
    hub.drops_commits = True
    assert "repeat the command" in upload("me/new", status=1)
    hub.drops_commits = False
    upload("me/new", status=0)
    upload("me/open", "--public", status=0)
    assert all("README.md" in hub.repositories[name].files for name in ("me/new", "me/open"))


def test_what_cannot_be_uploaded_is_named(cli, hub, world, monkeypatch):
    config = Path(shutil.copytree(world / "model", "model"), "config.json")
    values = json.loads(config.read_text())
    values["action_space"]["name"] = "/home/someone/actions.yaml"
    config.write_text(json.dumps(values))
    assert "local path in action_space.name" in cli("export", "model", "--to", "hf://me/model", status=2).err
    assert "local path in action_space.name" in cli("export", "model", "--to", "folder", status=2).err
    assert "--public is for an upload" in cli("export", "model", "--to", "folder", "--public", status=2).err
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in cli("export", "model", "--to", "hf://me/model", status=2).err
    assert not hub.repositories
