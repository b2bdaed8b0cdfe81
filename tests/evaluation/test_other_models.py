"""Other people's models: a folder of videos, any object with `rollout`, and any LightningModule."""

import csv
import gc
import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from support import LEFT, RIGHT, ROOT, make_store, scores

import stabletrain
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.store import EpisodeStore
from stabletrain.evaluation.api import prepare, python_config


class Scrolls:
    """The sliding-texture world, as far as one frame tells it."""

    def __init__(self, grain=0):
        self.grain = grain

    def rollout(self, frames, actions):
        shifts = (actions[0, frames.shape[1] - 1 :] @ torch.tensor(LEFT - RIGHT)).cumsum(0).int().tolist()
        new = torch.stack([frames[:, -1].roll(shift, -1) for shift in shifts], dim=1)
        return (new + self.grain * (torch.randn(new.shape) + np.random.randn())).clamp(0, 255).byte()


def evaluate(world, model, **settings):
    data = {"path": str(world / "store"), "test_split": 0.5}
    return stabletrain.evaluate(model, data, **{"actions": "csgo", "distances": ["mse"], "length": 3} | settings)


def test_any_object_and_any_distance(world):
    def largest(x, y):
        return (x - y).abs().amax((1, 2, 3))

    state = torch.get_rng_state()
    one, many = (evaluate(world, Scrolls(4), distances=[largest, "mse"], episodes=6, batch_size=n) for n in (1, 4))
    assert torch.equal(state, torch.get_rng_state())
    assert one.values("ws_mse") == many.values("ws_mse")
    assert one.ws_names == ["ws_largest", "ws_mse"]
    assert not one.flags
    first, turn, last = (torch.tensor(one.videos[0][[t]]) for t in (0, 3, 6))
    assert one.values("ws_largest")[0] == pytest.approx(stabletrain.ws_score(first, turn, last, largest).item())
    assert one.record["protocol"]["distances"]["largest"]["function"].endswith("largest")


def test_a_model_that_breaks_the_contract_is_told_how(world):
    model = Scrolls()
    model.rollout = lambda frames, actions: frames.float()
    with pytest.raises(stabletrain.UserError, match="only the new frames, as uint8"):
        evaluate(world, model)
    with pytest.raises(stabletrain.UserError, match="needs a method rollout"):
        evaluate(world, object())
    with pytest.raises(stabletrain.UserError, match="cannot name a distance"):
        evaluate(world, Scrolls(), distances={"lpips": torch.sub})


def test_memory_is_flat_in_the_number_of_loops(world):
    """The frames that are alive during the last loop are counted."""

    class Watched(Scrolls):
        calls, held = 0, 0

        def rollout(self, frames, actions):
            self.calls += 1
            if self.calls == self.last:
                videos = [x for x in gc.get_objects() if type(x) is torch.Tensor and x.dtype == torch.uint8]
                self.held = sum(x.nbytes for x in videos)
            return super().rollout(frames, actions)

    held = {}
    for count in (32, 96):
        model, data = Watched(), {"path": str(world / "store"), "test_split": 0.5}
        model.last, config = count, python_config(data, "csgo", ["mse"], {"episodes": count, "length": 1})
        wrapped, evaluator = prepare(model, config, None, "validation")
        assert len(evaluator.score(wrapped).videos) <= 8
        held[count] = model.held
    assert 0 < held[96] <= held[32]


def test_the_documented_callback_runs_in_a_foreign_lightning_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_store(tmp_path / "data/mine")
    example = re.search(r"```python\n(import lightning.*?)```", (ROOT / "docs/other-models.md").read_text(), re.DOTALL)
    space = {}
    exec(example[1], space)
    logged = list(csv.DictReader((Path(space["trainer"].logger.log_dir) / "metrics.csv").open()))
    assert [row["step"] for row in logged] == ["0", "2", "4", "5"]
    assert {row["stability/flagged"] for row in logged} == {"1.0"}
    assert space["module"].training
    assert space["trainer"].callback_metrics["stability/ws"] == torch.inf  # it ignores its actions
    assert all(key.startswith("net.") for key in space["module"].state_dict())


def write_mp4(path, video):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb", rate=10, options={"crf": "0"})
        stream.height, stream.width, stream.pix_fmt = *video.shape[1:3], "rgb24"
        for frame in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def write_frames(folder, video):
    folder.mkdir(parents=True)
    for number, frame in enumerate(video):
        Image.fromarray(frame).convert("RGBA").save(folder / f"frame{number}.PNG")


@pytest.fixture(scope="module")
def loops(doom):
    """True loops with N = 6, (T,H,W,3)."""
    with Simulator(EpisodeStore(doom)) as simulator:
        actions = np.stack([LEFT] * 6 + [RIGHT] * 6)
        return [simulator.branch(episode, 0, actions).frames.transpose(0, 2, 3, 1).copy() for episode in range(5)]


def test_videos_frames_and_arrays_score_alike(cli, loops, doom):
    Path("arrays").mkdir()
    for number, video in enumerate(loops):
        write_mp4(Path(f"videos/{number}.MP4"), video)
        write_frames(Path(f"frames/{number}"), video)
        np.save(f"arrays/{number}.npy", video)
    Path("videos/notes.txt").write_text("not a loop")
    assert "not made: the direction and speed of motion" in cli("score", "videos", "eval.distances=mse", "out=v").out
    record = scores("v")
    first, turn, last = (np.stack(loops)[:, t].transpose(0, 3, 1, 2) for t in (0, 6, 12))
    assert record["scores"]["ws_mse"]["mean"] == pytest.approx(stabletrain.ws_score(first, turn, last, "mse").mean())
    assert not record["flags"]
    assert Path("v/report.html").exists()
    for folder in ("frames", "arrays"):
        result = stabletrain.score(folder, truth="videos", distances=["mse"])
        assert result.scores == record["scores"]
        assert result.paths["truth_mse"]["mean"] == 0

    said = cli("score", "videos", f"data.path={doom}", "eval.distances=mse", "eval.action=mouse_x_+60", "out=w").out
    assert "FLAG wrong_way" in said
    assert "wrong_way" in Path("w/report.html").read_text()
    shutil.copy("videos/1.MP4", "videos/0.MP4")
    cli("score", "videos", "eval.distances=mse", "eval.protocol=turn", "out=other")
    assert (
        "0.npy begins with another frame"
        in cli("score", "videos", "--truth", "arrays", "eval.distances=mse", status=2).err
    )
    assert "begins with another frame" in cli("compare", "v", "other", "out=table", status=2).err


def test_a_true_walk_is_not_flagged_for_want_of_true_frames(cli, doom):
    config = python_config(doom, "csgo", ["mse"], {"protocol": "strafe", "episodes": 6, "context": 1})
    loops = prepare(Scrolls(), config, None, "test")[1].scoring
    Path("walks").mkdir()
    for number in range(6):
        np.save(f"walks/{number}.npy", loops.trial(number, 4).truth)
    result = stabletrain.score("walks", doom, protocol="strafe", distances=["mse"])
    assert not result.flags
    assert result.checks_not_made == ["the speed of motion"]


def test_every_bad_video_is_named_before_any_is_scored(cli, loops):
    for number in range(3):
        write_mp4(Path(f"videos/good{number}.mp4"), loops[number])
    write_mp4(Path("videos/uneven.mp4"), loops[0][:11])
    write_mp4(Path("videos/short.mp4"), loops[0][:2])
    write_frames(Path("videos/narrow"), loops[0][:, :, :40])
    Path("videos/cut.mp4").write_bytes(Path("videos/good0.mp4").read_bytes()[:9000])
    np.save("videos/floats.npy", loops[0] / 255)
    said = cli("score", "videos", "eval.distances=mse", "out=out", status=2).err
    for words in ("uneven.mp4 has 11", "short.mp4 is too short", "narrow has 13 frames of 30×40", "cut.mp4", "floats"):
        assert words in said
    assert "good" not in said
    assert not Path("out").exists()
    write_mp4(Path("even/0.mp4"), loops[0][1:])
    assert "Put the real frame first" in cli("score", "even", "eval.distances=mse", status=2).err
