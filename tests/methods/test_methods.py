"""The paper's methods. In the counting video, frame t shows the number t, so an off-by-one shows."""

import numpy as np
import pytest
import torch
from support import LEFT, SIZE, VECTORS, random_frames, store_of, tiny_model

import stabletrain
from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MethodSettings
from stabletrain.config.resolve import resolve_recipe
from stabletrain.data.store import Episode
from stabletrain.data.windows import Clips
from stabletrain.loading.opening import open_model
from stabletrain.methods import attached, set_methods
from stabletrain.models.batches import Windows
from stabletrain.models.diamond.denoiser import Conditions
from stabletrain.utils.pixels import to_float, to_uint8
from stabletrain.utils.randomness import Noise, generator

LENGTH = 30
# Each step has an action of its own: "+t" leads from frame t to t+1, and "-t" undoes it. "+10" has no inverse.
COUNTING = ActionSpace(
    name="counting",
    kind="discrete",
    names=[f"{sign}{t}" for sign in "+-" for t in range(LENGTH)] + ["stay"],
    idle=["stay"],
    opposites=[[f"+{t}", f"-{t}"] for t in range(LENGTH) if t != 10],
)


def counting_windows(tmp_path, padding="repeat", count=600, **methods):
    frames = np.arange(LENGTH, dtype=np.uint8)[:, None, None, None] * np.ones((3, 2, 2), np.uint8)
    store = store_of(tmp_path / "store", [Episode("count", frames, np.arange(LENGTH - 1))])
    model = tiny_model()
    set_methods(model, MethodSettings(**methods))
    clips = Clips(store, [0], COUNTING, 4, padding, [m.rewinding(COUNTING) for m in attached(model).values()])
    for seed in range(count):
        window = clips.window(clips.draw(generator(seed), targets=2), 0, 2)
        names = [COUNTING.names[i] for i in window["actions"].argmax(1)]
        yield (window["frames"][:, 0, 0, 0].tolist(), names, window["inverse"].tolist(), window["grey"].tolist())


def test_plain_windows_cover_the_episode_and_pad_its_start(tmp_path):
    windows = {tuple(frames): (names, grey) for frames, names, _, grey in counting_windows(tmp_path)}
    assert sorted(frames[4] for frames in windows) == list(range(1, LENGTH - 1))
    assert windows[5, 6, 7, 8, 9, 10][0] == ["+5", "+6", "+7", "+8", "+9"]
    assert windows[0, 0, 0, 1, 2, 3] == (["stay", "stay", "+0", "+1", "+2"], [False] * 6)


def test_upstreams_padding_is_grey_frames_and_action_zero(tmp_path):
    windows = {tuple(f): (names, grey) for f, names, _, grey in counting_windows(tmp_path, padding="zeros")}
    assert windows[0, 0, 0, 1, 2, 3] == (["+0", "+0", "+0", "+1", "+2"], [True, True] + [False] * 4)


def test_reverse_augmentation_steps_back_by_the_inverse_action(tmp_path):
    turns = []
    for frames, names, inverse, _ in counting_windows(tmp_path, reverse_augmentation={"share": 0.5}):
        steps = np.diff(frames).tolist()
        assert names == [{1: f"+{t}", 0: "stay", -1: f"-{t - 1}"}[d] for t, d in zip(frames, steps, strict=False)]
        assert "-10" not in names
        assert not any(inverse)
        turns.append(steps.index(-1) if -1 in steps else None)
        assert turns[-1] is None or set(steps[turns[-1] :]) == {-1}
    assert set(turns) == {None, 0, 1, 2, 3, 4}  # at 1 and 2, the context holds both directions
    assert turns.count(None) / len(turns) == pytest.approx(0.5, abs=0.07)


def test_inverse_prediction_keeps_the_action_and_marks_the_step(tmp_path):
    undone, turns = set(), set()
    for frames, names, inverse, _ in counting_windows(tmp_path, inverse_prediction={"share": 1.0}):
        steps = np.diff(frames).tolist()
        assert names == [{1: f"+{t}", 0: "stay", -1: f"+{t - 1}"}[d] for t, d in zip(frames, steps, strict=False)]
        assert inverse == [step == -1 for step in steps]
        undone |= {name for name, back in zip(names, inverse, strict=True) if back}
        turns.add(inverse.index(True))
    assert "+10" in undone
    assert turns == {0, 1, 2, 3, 4}


def test_both_rewindings_share_the_windows(tmp_path):
    methods = {"reverse_augmentation": {"share": 0.2}, "inverse_prediction": {"share": 0.5}}
    kinds = [(names[-1][0] == "-", inverse[-1]) for _, names, inverse, _ in counting_windows(tmp_path, **methods)]
    assert np.mean(kinds, axis=0) == pytest.approx([0.2, 0.5], abs=0.06)
    assert (True, True) not in kinds


@pytest.mark.parametrize("variant", ["atari", "csgo"])
@pytest.mark.parametrize(
    "names",
    [
        "long_context",
        "reverse_augmentation",
        "inverse_prediction",
        "memory",
        "long_context inverse_prediction reverse_augmentation memory coherence",
    ],
)
def test_attaching_leaves_the_output_unchanged(variant, names):
    model = stabletrain.load(VECTORS / f"{variant}-tiny.pt")
    frames = random_frames(2, 18, 3, *SIZE)
    actions = np.eye(model.action_space.size)[np.random.default_rng(0).integers(6, size=(2, 20))]
    before = model.rollout(frames, actions)
    set_methods(model, MethodSettings(**dict.fromkeys(names.split(), True)))
    assert torch.equal(model.rollout(frames, actions), before)


def test_long_context_sees_exactly_its_length_once_trained():
    model = tiny_model()
    set_methods(model, MethodSettings(long_context={"length": 6}))
    network = model.denoiser.inner_model
    with torch.no_grad():
        network.older_frames.weight.fill_(0.05)
        network.older_actions.weight.copy_(torch.linspace(-3, 3, 128).reshape(16, 8))
    frames, actions = random_frames(1, 7, 3, *SIZE), np.tile(LEFT, (1, 7, 1))
    for position, seen in [(0, False), (1, True)]:
        other_frames, other_actions = frames.copy(), actions.copy()
        other_frames[:, position], other_actions[:, position] = 0, 0
        assert torch.equal(model.rollout(frames, actions), model.rollout(other_frames, actions)) != seen
        assert torch.equal(model.rollout(frames, actions), model.rollout(frames, other_actions)) != seen
    with pytest.raises(UserError, match="never shortened"):
        set_methods(model, MethodSettings(long_context={"length": 4}))


@pytest.mark.parametrize("marked", [True, False])
def test_a_marked_step_trains_the_inverse_table_in_place_of_the_ordinary(marked):
    model = tiny_model()
    set_methods(model, MethodSettings(inverse_prediction=True))
    actions = torch.eye(51)[None, :4]
    windows = Windows(
        to_float(torch.from_numpy(random_frames(1, 5, 3, *SIZE))), actions, torch.tensor([[False] * 3 + [marked]])
    )
    model.predict(windows, Noise([(0,)]), unroll=False).errors.sum().backward()
    trained = [
        table.grad.any(dim=1).nonzero().flatten().tolist()
        for table in (model.action_table, model.extensions["inverse_prediction"].table)
    ]
    assert trained == ([[0, 1, 2], [3]] if marked else [[0, 1, 2, 3], []])


def test_figure_7_peaks_at_opposites_only_once_they_are_learned():
    model = tiny_model()
    set_methods(model, MethodSettings(inverse_prediction={"init": "copy"}))
    method = model.extensions["inverse_prediction"]
    names, cosines = method.similarity(model)
    assert cosines.argmax(1).tolist() == list(range(len(names)))
    with torch.no_grad():
        method.table.copy_(model.action_table[model.action_space.inverse_index])
    assert names[method.similarity(model)[1][names.index("mouse_x_-60")].argmax()] == "mouse_x_+60"


def test_refinement_denoises_the_noised_frame_under_the_same_conditions():
    model = stabletrain.load(VECTORS / "atari-tiny.pt")
    model.config["dynamics"]["sampler"]["steps"] = 1
    frames, actions = (torch.from_numpy(random_frames(2, 4, 3, *SIZE)), torch.tensor([[1, 2, 3, 4], [0, 5, 1, 2]]))
    plain = model.rollout(frames, actions)[:, 0]
    set_methods(model, MethodSettings(refinement={"sigma": 0.3}))
    noisy = to_float(plain) + 0.3 * model.noise(0, 2, "rollout").branch("revise").normal(3, *SIZE)
    expected = to_uint8(model.denoise(noisy, 0.3, to_float(frames), actions))
    refined = model.rollout(frames, actions)[:, 0]
    assert (refined == expected).float().mean() > 0.99 > (refined == plain).float().mean()


def test_refinement_doubles_the_network_calls():
    model, calls = stabletrain.load(VECTORS / "atari-tiny.pt"), []
    model.denoiser.register_forward_hook(lambda _, inputs, __: calls.append(inputs))
    set_methods(model, MethodSettings(refinement={"sigma": 0.3}))
    model.rollout(random_frames(1, 1, 3, *SIZE), [[0]])
    assert [sigma.item() for _, sigma, _ in calls[::3]] == pytest.approx([5, 0.3])
    assert len(calls) == 6
    assert all(isinstance(given, Conditions) and given is calls[0][2] for _, _, given in calls)


def test_coherence_charges_only_change_beyond_the_true_change():
    model = tiny_model()
    set_methods(model, MethodSettings(coherence={"weight": 2}))

    def penalty(*levels):
        return model.extensions["coherence"].penalty(*(torch.full((2, 3, *SIZE), level) for level in levels)).item()

    assert penalty(0.5, 0.0, 0.2, 0.1) == pytest.approx(2 * (0.5 - 0.1))
    assert penalty(0.6, 0.5, 0.2, 0.1) == pytest.approx(0, abs=1e-6)  # wrong, but as steady as the truth
    assert penalty(0.0, 0.0, 0.9, 0.1) == 0


def test_new_actions_renew_only_the_weights_of_a_method_that_were_tied_to_the_old(cli, recipe, finished):
    methods = ["methods.inverse_prediction=true", "methods.memory.scene=false", "methods.memory.fov=90"]
    finished("old", *methods, "eval.every=0")
    settings = {"model.checkpoint": "old", "data.actions": "dmlab", "model.afresh": "actions"}
    config = resolve_recipe(str(recipe), [f"{key}={value}" for key, value in settings.items()])
    old, new = stabletrain.load("old").extensions, open_model(config).model.extensions
    assert old["inverse_prediction"].table.any()
    assert len(new["inverse_prediction"].table) == 3
    assert not new["inverse_prediction"].table.any()
    assert old["memory"].camera.steps.any()
    assert not new["memory"].camera.steps.any()
    assert old["memory"].to_inputs.weight.any()
    assert torch.equal(new["memory"].to_inputs.weight, old["memory"].to_inputs.weight)
