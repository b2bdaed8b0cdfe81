"""Protocol files, and the simulator's true loops."""

from pathlib import Path

import numpy as np
import pytest
from support import CSGO, ROOT, scores

from stabletrain.config.resolve import parse_overrides, resolve_recipe, validate
from stabletrain.config.schema import Config
from stabletrain.data.dataset import Dataset
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.splits import split
from stabletrain.data.store import EpisodeStore
from stabletrain.evaluation.protocols.actions import Route
from stabletrain.evaluation.protocols.footage import Footage
from stabletrain.evaluation.protocols.loop.held_out import HeldOutLoops
from stabletrain.metrics.pixel import Mse

SHIPPED = sorted(path.stem for path in (ROOT / "configs/protocols").glob("*.yaml"))
NO_FIXED_LOOP = ("recorded", "replay", "revisit", "mind", "wall")


def settings(*words):
    return validate(Config, parse_overrides(words)).eval


def course(doom, *words):
    store = EpisodeStore(doom)
    footage = Footage(Dataset(store, split(store, 0.5)), range(12), CSGO)
    return HeldOutLoops(footage, settings("eval.episodes=3", "eval.context=8", *words), {"mse": Mse()})


def test_the_simulator_repeats_recorded_play(doom):
    store = EpisodeStore(doom)
    with Simulator(store) as simulator:
        again = simulator.branch(5, 40, store.actions(5)[40:60])
    assert (again.frames == store.frames(5)[40:61]).all()


@pytest.mark.parametrize("name", [name for name in SHIPPED if name not in NO_FIXED_LOOP])
def test_each_shipped_loop_leaves_and_comes_home_in_the_simulator(doom, name):
    laid = course(doom, f"eval.protocol={name}")
    for start in laid.starts:
        trial = laid.trial(start.number, laid.lengths[0])
        poses, loop = trial.poses, trial.loop
        moved = np.linalg.norm(poses[:, :2] - poses[0, :2], axis=1)
        turned = np.abs((poses[:, 3] - poses[0, 3] + 180) % 360 - 180)
        assert moved[-1] <= 2
        assert turned[-1] < 0.5
        assert moved[loop.turn] > 90 or turned[loop.turn] > 40
        if name == "off-path":  # no frame on the way back but the last was seen on the way out
            assert np.abs(turned[17:-1, None] - turned[:17]).min() > 2.5
        if name == "full-circle":
            assert (loop.actions == loop.actions[0]).all()
        if name == "strafe":  # momentum: the frame as many steps from the start is not at the same place
            assert np.abs(moved[loop.partners(poses)] - moved[loop.turn + 1 :]).max() < 10
    assert len(SHIPPED) >= 7


def test_recorded_loops_follow_the_data_and_then_undo_it(doom):
    laid = course(doom, "eval.protocol=recorded", "eval.length=[5,3]")
    assert any("do not truly end where they began" in note for note in laid.caveats(4))
    for start in laid.starts:
        trial = laid.trial(start.number, 3)
        taken = laid.footage.store.actions(start.episode)[start.position :][:3]
        assert (trial.loop.actions == [*taken, *CSGO.invert(taken)[::-1]]).all()
        assert (trial.truth[:4].numpy() == laid.footage.store.frames(start.episode)[start.position :][:4]).all()


def test_a_protocol_replaces_a_recipes_loop_and_gives_way_to_typed_keys():
    assert resolve_recipe("csgo/control", ["eval.protocol=STRAFE"]).eval.length == [4]
    typed = resolve_recipe("csgo/control", ["eval.length=6", "eval.protocol=strafe", "eval.loop.rest=2"]).eval
    assert (typed.length, typed.action, typed.loop.rest, typed.loop.room) == ([6], ["a"], 2, True)


def test_a_users_list_is_scored_and_the_saved_config_needs_no_file(cli, world):
    Path("peek.yaml").write_text("out: [mouse_x_-60, [w, left_click]]\nback: [s, mouse_x_+60, []]\n")
    data = [f"data.path={world / 'store'}", "eval.distances=mse", "eval.episodes=3"]
    said = cli("evaluate", world / "model", *data, "eval.protocol=peek.yaml", "out=peek").out
    assert "(peek) of 2 steps out and 3 back" in said
    assert "nothing confirms" in said
    assert scores("peek")["protocol"]["loop"]["back"] == [["s"], ["mouse_x_+60"], []]
    Path("peek.yaml").unlink()
    loop = Route(CSGO, resolve_recipe("peek/config.yaml", []).eval).loop(2)
    assert (loop.actions[1] == CSGO.vector(["w", "left_click"])).all()
    assert len(loop.actions) == 5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("out: [w, left_click]", "step 2"),
        ("out: [w, forwards]", "forwards is not an action"),
        ("out: [w]\nlength: 3", "lists 1 steps"),
        ("back: onward\nlength: [4, 8]", "one length"),
        ("lenght: 4", "Did you mean length"),
        ("length: 100000", "at most 20000"),
        ("out: recorded\nlength: 500", "No held-out frame"),
    ],
)
def test_a_faulty_protocol_is_explained(cli, world, text, words):
    Path("mine.yaml").write_text(text)
    settings = [f"data.path={world / 'store'}", "eval.distances=mse", "eval.protocol=mine.yaml"]
    assert words in cli("evaluate", world / "model", *settings, status=2).err
