"""Models as vector environments. A world is checked against `rollout`, which knows nothing of rows that restart."""

import numpy as np
import pytest
import tiny_oasis
import tiny_wan
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from support import ROOT, random_frames, tiny_model
from tiny import remembering, tiny

import stabletrain
from stabletrain import EpisodeStore, UserError, WorldEnv, WorldVectorEnv
from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.methods import MethodSettings
from stabletrain.data.dataset import open_dataset
from stabletrain.methods import set_methods
from stabletrain.play.gym_actions import GymActions


def with_methods(model, **methods):
    set_methods(model, MethodSettings(**methods))
    return model


MODELS = {
    "diamond": lambda _: with_methods(tiny("diamond"), refinement=True),
    "flat memory": lambda _: remembering("diamond"),
    "scene memory": lambda _: stabletrain.load(ROOT / "tests/fixtures/format1-scene"),
    "chosen context": lambda _: with_methods(tiny("diamond"), anchor_frame=True),
    "recurrent": lambda _: remembering("rnn"),
    "chunks": lambda _: remembering("main"),
    "oasis": tiny_oasis.tiny,
    "wan": tiny_wan.tiny,
}


def given(env, count, seed):
    env.action_space.seed(seed)
    frames = random_frames(env.num_envs, count, *env.single_observation_space.shape, seed=seed)
    return {"frames": frames, "actions": np.stack([env.action_space.sample() for _ in range(count)], axis=1)[:, 1:]}


def play(env, actions):
    return np.stack([env.step(action)[0] for action in actions], axis=1)


@pytest.mark.parametrize("name", MODELS)
def test_a_row_restarts_as_a_new_world_and_leaves_the_others_exactly_as_they_were(name, tmp_path):
    env = WorldVectorEnv(MODELS[name](tmp_path).eval(), 3)
    first, second = given(env, 5, seed=0), given(env, 2, seed=1)
    actions = [env.action_space.sample() for _ in range(6)]
    env.reset(seed=0, options=first)
    undisturbed = play(env, actions)[:, 3:]

    env.reset(seed=0, options=first)
    play(env, actions[:3])
    shown = env.reset(seed=10, options=second | {"reset_mask": np.array([False, True, False])})[0]
    disturbed = play(env, actions[3:])
    assert np.array_equal(shown[1], second["frames"][1, -1])
    assert np.array_equal(disturbed[[0, 2]], undisturbed[[0, 2]])

    vectors = GymActions(env.model.action_space).vectors([*second["actions"][1], *(step[1] for step in actions[3:])])
    seed = int(np.random.default_rng(11).integers(2**31))
    alone = env.model.start(second["frames"][1:2].transpose(0, 1, 4, 2, 3), vectors[None, :1], seed)
    expected = torch.cat([alone.step(vector[None]) for vector in vectors[1:]]).permute(0, 2, 3, 1).numpy()
    assert np.abs(disturbed[1].astype(int) - expected).mean() < 0.1  # another batch size rounds otherwise
    assert np.abs(undisturbed[1].astype(int) - expected).mean() > 1


def test_a_sliding_context_is_drawn_in_one_call_however_the_rows_began():
    env, batches = WorldVectorEnv(remembering("diamond"), 4), []
    options = given(env, 2, seed=0)
    env.reset(options=options)
    for row in range(3):
        env.reset(options=options | {"reset_mask": np.arange(4) == row})
    env.model.denoiser.register_forward_hook(lambda module, inputs, output: batches.append(len(output)))
    env.step([0, 1, 2, 0])
    assert batches == [4]


def is_left(before, action, after):
    return action[:, 0] > 0


def brightening(before, action, after):
    return (after.float() - before.float()).mean((1, 2, 3))


def test_an_ended_world_restarts_at_its_next_step_and_earns_nothing_there():
    env = RecordEpisodeStatistics(WorldVectorEnv(tiny("diamond"), 2, reward=brightening, end=is_left, max_steps=3))
    options = given(env, 1, seed=0)
    start = env.reset(seed=0, options=options)[0]
    frames, rewards, terminated, truncated, infos = zip(
        *(env.step(a) for a in ([0, 1], [0, 1], [1, 1], [1, 1])), strict=True
    )
    assert np.array(terminated).T.tolist() == [[True, False, False, False], [False] * 4]
    assert np.array(truncated).T.tolist() == [[False] * 4, [False, False, True, False]]
    assert np.array_equal([frames[1][0], frames[3][1]], start)
    assert [rewards[1][0], rewards[3][1]] == [0, 0]
    assert infos[2]["episode"]["r"][1] == pytest.approx(frames[2][1].mean() - start[1].mean(), abs=1e-3)


def test_same_step_gives_the_new_start_and_keeps_the_last_frame():
    model = tiny("diamond")
    same, never = (WorldVectorEnv(model, 2, end=is_left, autoreset_mode=mode) for mode in ("SameStep", "Disabled"))
    start = [env.reset(seed=0, options=given(env, 1, seed=0))[0] for env in (same, never)][0]  # noqa: RUF015
    (frames, *_, info), last = same.step([1, 0]), never.step([1, 0])[0]
    assert np.array_equal(frames, [last[0], start[1]])
    assert info["_final_obs"].tolist() == [False, True]
    assert np.array_equal(info["final_obs"][1], last[1])


@pytest.mark.parametrize(("arguments", "split"), [({}, "train"), ({"split": "test"}, "test")])
def test_worlds_begin_in_the_episodes_of_their_split(world, arguments, split):
    model, store = tiny_model(), EpisodeStore(world / "store")
    episodes = getattr(open_dataset(store, DataSettings(), model.frame_size, model.action_space).splits, split)
    known = {frame.transpose(1, 2, 0).tobytes() for episode in episodes for frame in store.frames(episode)}
    begun = {frame.tobytes() for frame in WorldVectorEnv(model, 16, world / "store", **arguments).reset(seed=0)[0]}
    assert len(begun) > 1
    assert begun <= known


def test_a_single_world_has_the_same_options_and_passes_gymnasiums_checker(world):
    arguments = {"reward": brightening, "max_steps": 2, "split": "train", "context": 3}
    one, many = (
        WorldEnv(tiny_model(), world / "store", "rgb_array", **arguments),
        WorldVectorEnv(tiny_model(), 2, world / "store", **arguments),
    )
    check_env(one, skip_render_check=True)
    actions = many.action_space.sample()
    assert np.array_equal(one.reset(seed=6)[0], many.reset(seed=5)[0][1])
    assert one.step(actions[1])[1] == pytest.approx(many.step(actions)[1][1], abs=0.01)
    assert one.step(actions[1])[3]
    frame = random_frames(*one.observation_space.shape)
    assert np.array_equal(one.reset(options={"frames": frame})[0], frame)


def test_continuous_values_pass_and_the_strongest_button_of_a_group_is_down():
    names, group = ["turn", "fire", "stay", "up", "down"], ["stay", "up", "down"]
    space = ActionSpace(name="pad", kind="multi_hot", names=names, axes={"turn": 1.0}, idle=["stay"], exclusive=[group])
    vectors = GymActions(space).vectors([[-2.5, 0.6, 0, 0.7, 0.9], [0, 0.4, 0, 0.3, 0.2]])
    assert vectors.tolist() == [[-2.5, 1, 0, 0, 1], [0, 0, 1, 0, 0]]


FRAMES = random_frames(2, 8, 8, 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "data.path is not set"),
        ({"frame": FRAMES}, "It takes frames"),
        ({"frames": FRAMES / 255}, "must be uint8"),
        ({"frames": FRAMES.transpose(0, 3, 1, 2)}, "must be uint8"),
        ({"frames": np.stack([FRAMES] * 3, axis=1)}, "the 2 between"),
        ({"frames": FRAMES[:, :7]}, "do not fit a model"),
        ({"frames": FRAMES, "reset_mask": np.array([True, False])}, "all true at the first"),
    ],
)
def test_a_wrong_start_names_its_cause(options, cause):
    with pytest.raises(UserError, match=cause):
        WorldVectorEnv(tiny("diamond"), 2).reset(options=options)


@pytest.mark.parametrize(
    ("reward", "actions", "cause"),
    [(None, [0, 3], "3 is not in"), (None, [0], "1 actions for 2"), (lambda *step: 1.0, [0, 0], "for each of 2")],
)
def test_a_wrong_step_names_its_cause(reward, actions, cause):
    env = WorldVectorEnv(tiny("diamond"), 2, reward=reward)
    env.reset(options={"frames": FRAMES})
    with pytest.raises(UserError, match=cause):
        env.step(actions)
