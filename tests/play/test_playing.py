"""`play` over plain HTTP, the way back to a mark, and models as Gymnasium environments."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from play_server import post, serving
from support import CSGO, write_teco
from tiny import BACKBONES, remembering

import stabletrain
from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import EvalSettings
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.store import EpisodeStore
from stabletrain.evaluation.protocols.starts import choose_starts
from stabletrain.loading import save_model
from stabletrain.play.starts import Starts
from stabletrain.play.trail import Trail


def test_the_routes_walk_return_save_and_restart(world, tmp_path):
    with serving([world / "model"], world / "store", tmp_path) as server:
        assert post(server, "look")[1].keys() >= {"frames", "steps", "away", "message", "marked", "names", "keys"}
        assert [post(server, "step", [key])[1]["away"] for key in ("KeyW", "ArrowLeft")] == [1, 2]
        answers = [post(server, "back")[1] for _ in range(2)]
        assert [(answer["away"], answer["message"]) for answer in answers] == [(1, ""), (0, "Back at the mark.")]
        assert not answers[1]["sliding"]
        assert "walk-1.yaml" in post(server, "save")[1]["saved"][0]
        marked = post(server, "mark")[1]
        assert marked["marked"] == marked["frames"]
        assert post(server, "restart")[1]["steps"] == 0


def test_any_walk_and_its_way_back_end_at_the_mark_in_the_real_game(doom):
    store, rng, gaps = EpisodeStore(doom), np.random.default_rng(0), []
    with Simulator(store) as simulator:
        for start in choose_starts(store, range(12), EvalSettings(episodes=8))[0]:
            trail, steps = Trail(CSGO), []
            for _ in range(6):  # a seventh of a second each, which seldom reaches a wall
                parts = rng.choice(["w", "s", "a", "d", ""]), rng.choice(["mouse_x_-200", "mouse_x_+60", ""])
                steps.append([str(name) for name in parts if name])
                trail.add(steps[-1])
            while trail.away or trail.sliding:
                steps.append(trail.step_back() if trail.away else [])
                trail.add(steps[-1])
            actions = np.stack([CSGO.vector(step) for step in steps])
            poses = simulator.branch(start.episode, start.position, actions).poses
            assert abs((poses[-1, 3] - poses[0, 3] + 180) % 360 - 180) < 0.1
            gaps.append(np.linalg.norm(poses[:, :2] - poses[0, :2], axis=1))
    assert np.median([gap[-1] for gap in gaps]) < 2 < 15 < np.median([gap.max() for gap in gaps])


def test_only_its_own_page_may_drive_it(world, tmp_path):
    with serving([world / "model"], world / "store", tmp_path) as server:
        assert server.server_address[0] == "127.0.0.1"
        for headers in ({"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Host": "rebound.invalid"}):
            assert post(server, "step", ["KeyW"], **headers)[0] == 403
        assert post(server, "step", ["KeyW"], **{"Content-Type": "text/plain"})[0] == 400
        assert post(server, "step", {"not": "keys"})[0] == 400
        assert post(server, "_take")[0] == 404
        assert not server.walk.actions
        assert post(server, "save")[0] == 409
        status, state = post(server, "step", ["KeyW"], Host="localhost:9000", Origin="http://localhost:9000")
        assert (status, state["steps"]) == (200, 1)  # as through a tunnel


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_plays_and_is_an_environment_with_memory(backbone, tmp_path):
    write_teco(tmp_path / "data")
    save_model(remembering(backbone), tmp_path / "model")
    with serving([tmp_path / "model"], tmp_path / "data", tmp_path) as server:
        assert post(server, "step", ["ArrowRight", "ArrowLeft"])[1]["away"] == 1
        assert post(server, "back")[1]["away"] == 0
        assert np.argmax(server.walk.actions, axis=1).tolist() == [0, 1]
        post(server, "step", ["KeyW"])
        assert "forward has no inverse" in post(server, "back")[1]["error"]
    env = stabletrain.WorldEnv(tmp_path / "model", tmp_path / "data", "rgb_array")
    check_env(env, skip_render_check=True)
    seen = [(env.reset(seed=3)[0], env.step(action)[0]) for action in (0, 0, 1)]
    assert np.array_equal(seen[0], seen[1])
    assert not np.array_equal(seen[0][1], seen[2][1])
    assert np.array_equal(env.render(), seen[2][1])


def test_buttons_are_choices_whose_first_option_is_idle(world):
    env = stabletrain.WorldEnv(world / "model", world / "store")
    check_env(env, skip_render_check=True)
    action = [options.index("w") if "w" in options else 0 for options in env.choices]
    env.reset(seed=0)
    starts = Starts(DataSettings(path=str(world / "store")), env.model)
    world_again = starts.opening(env.model, int(np.random.default_rng(0).integers(2**31))).begin(env.model)
    expected = world_again.step(env.model.action_space.vector(["w"])[None])[0]
    assert np.array_equal(env.step(np.array(action))[0], expected.permute(1, 2, 0))
