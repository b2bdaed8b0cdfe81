"""`import`, `inspect` and recording from Gymnasium."""

import json
import re
import shlex
import tracemalloc
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image
from support import CSGO, ROOT, random_frames, rows, scores, write_hdf5, write_mp4

import stabletrain
from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.commands import ImportCommand
from stabletrain.config.data import DataSettings
from stabletrain.data.action_fixes import toggled
from stabletrain.data.dataset import open_dataset
from stabletrain.data.importing.action_tables import ActionReader
from stabletrain.data.importing.folders import import_folder
from stabletrain.data.importing.timestamps import check_order
from stabletrain.data.store import EpisodeStore

BUTTONS = ActionSpace(name="b", kind="multi_hot", names=["go", "fire", "turn"], axes={"turn": 5})
CLEAN = "go,fire,turn\n1,0,2.5\n0,1,-10\n0,0,0\n"
VECTORS = [[1, 0, 0.5], [0, 1, -2], [0, 0, 0]]


def read(tmp_path, name, content, space=BUTTONS):
    path = tmp_path / name
    path.write_bytes(content.encode()) if isinstance(content, str) else np.save(path, content)
    reader = ActionReader(space)
    check_order(table := reader.table(path))
    return reader.vectors(table).tolist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.csv", "\ufeffWalk 3; Monday\r\n\r\nGO;Fire; Turn ;\r\n1;0;2,5;\r\n;;;\r\n0;1;-10;\r\n0;0;0;\r\n\r\n"),
        ("a.csv", 'frame,turn,note,fire,go\n7,"2,5","a, b",FALSE,TRUE\n8,-1e1,,yes,no\n9,0,,,\n'),
        ("a.TSV", CLEAN.replace(",", "\t")),
        ("a.jsonl", '{"go": true, "turn": 2.5}\n\n{"Fire": 1, "turn": -10}\n{"turn": 0}'),
        ("a.jsonl", '{"action": [1, 0, 2.5]}\n{"action": {"fire": 1, "turn": -10}}\n[0, 0, 0]\n'),
        ("a.npy", np.array([[1, 0, 2.5], [0, 1, -10], [0, 0, 0]])),
        ("a.npy", np.array([(2.5, 1, 0), (-10, 0, 1), (0, 0, 0)], [("turn", float), ("go", int), ("fire", int)])),
        ("a.csv", "action,turn\ngo,2.5\nfire+turn,-10\n,0\n"),
        ("a.csv", "action,fire,turn\ngo,0,2.5\n,1,-10\n,0,0\n"),
        ("a.csv", ',action\n0,"[1, 0, 2.5]"\n1,"(False, True, -10)"\n2,"[np.int64(0), 0, np.float32(0.0)]"\n'),
        ("a.csv", 'action\n[1.    0.    2.500]\n"[ 0.e+00  1.e+00\n -1.e+01]"\n"array([0., 0., 0.], dtype=float32)"\n'),
        ("a.csv", "action;turn\n['go'];2,5\n['fire' 'turn'];-10\n[];0\n"),
        ("a.csv", "action\n\"{'go': True, 'turn': 2.5}\"\n\"{'fire': 1, 'turn': np.int64(-10)}\"\n{'turn': 0}\n"),
        ("a.csv", "keys,turn\ngo,2.5\n{'fire'},-10\nset(),0\n"),
        ("a.jsonl", '{"action": ["go"], "turn": 2.5}\n{"action": {"fire": 1}, "turn": -10}\n{"action": []}'),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, content):
    assert read(tmp_path, name, content) == VECTORS


def test_ids_and_names(tmp_path):
    forms = {"a.csv": "Action\nRIGHT\n2.0\nleft\n", "b.npy": np.array([1, 2, 0]), "c.jsonl": '1\n"forward"\n["left"]'}
    for name, content in forms.items():
        assert np.argmax(read(tmp_path, name, content, ActionSpace.named("dmlab")), axis=1).tolist() == [1, 2, 0]
    assert read(tmp_path, "d.csv", "action\nW+mouse_x_+60\n", CSGO) == [CSGO.vector(["w", "mouse_x_+60"]).tolist()]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("-10", "NaN"), "row 3: turn is NaN"),
        (CLEAN.replace("2.5", "2,5"), "row 2: it has 4 cells"),
        (CLEAN.replace("-10", '"1,250"'), "row 3: turn is 1,250, which reads two ways"),
        (CLEAN.replace("1,0,2", "3,0,2"), "row 2: the button go is 3"),
        (CLEAN.replace("fire", "fier"), "none for fire"),
        (CLEAN.partition("\n")[2], "no header"),
        ("action\ngo\nfier\n", "row 3: 'fier' is not an action. Did you mean fire"),
        ("frame,action\n-,\n0,go\n", "row 2: it has no frame number"),
        ("frame,action\n0,go\n2,go\n", "row 3: frame is 2 where 1"),
        ("frame;action\n0,0;go\n2,0;go\n", "row 3: frame is 2 where 1"),
        ("frame,action\n0,go\n7,go\n,go\n2,go\n", "row 3: frame is 7 where 1 should follow 0"),
        ("action\n\"{'move_go': 1, 'turn': 0}\"\n", "row 2: 'move_go' is not an action"),
        ("keys,turn\ngo,0\ngo+fier,0\n", "row 3: 'fier' is not an action. Did you mean fire"),
        ("action,also\ngo,go\ngo,fire\n", "row 3: the column also names fire"),
        ("action,go\ngo,0\n", "row 2: it names go, but the value of go is 0"),
        ("action,turn\n[0 0 1],2\n", "row 2: turn is both 1 and 2"),
        ("action\n[0. ... 1.]\n", "row 2: action cannot be read: NumPy has shortened it"),
        ("action\n{'go': print(1)}\n", "row 2: action cannot be read: it is no mapping"),
    ],
)
def test_a_fault_is_named_by_file_and_row(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"a\.csv.*{cause}"):
        read(tmp_path, "a.csv", content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"action": {"fire_now": 1, "turn": 0}}', "row 1: 'fire_now' is not an action. Did you mean fire"),
        ('{"go": 1, "fire": 0, "turn": 0}\n{"fier": 1, "turn": 0}', "row 2: 'fier' is not an action"),
        ('{"mouse": {"buttons": [0]}, "keys": [], "turn": 0}', r"row 1: 'mouse\.buttons\.0' is not an action"),
    ],
)
def test_no_name_in_a_json_log_is_dropped(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, "a.jsonl", content)


def test_the_members_of_a_list_may_be_axes_or_numbered_buttons(tmp_path):
    axes = {"camera.0": 1.0, "camera.1": 2.0}
    space = ActionSpace(name="m", kind="multi_hot", names=["1", "buttons.1", *axes], axes=axes)
    content = '{"action": {"buttons": [1], "camera": [3, -8]}}\n{"action": {"keys": ["1"], "camera": [0, 0]}}'
    assert read(tmp_path, "a.jsonl", content, space) == [[0, 1, 3, -4], [1, 0, 0, 0]]


def test_continuous_actions_invert_by_their_sign():
    assert BUTTONS.label(BUTTONS.invert(BUTTONS.vector(["turn"]))) == ["-turn"]
    assert BUTTONS.invertible(np.array(VECTORS)).tolist() == [False, False, True]


def clip(folder, name, frames=6, actions=5):
    write_mp4(folder / f"{name}.mp4", random_frames(frames, 3, 16, 16))
    (folder / f"{name}.csv").write_text("action\n" + "left\n" * actions)


def test_pictures_of_any_kind_in_natural_order_with_poses(cli):
    (album := Path("clips/walk")).mkdir(parents=True)
    for t in range(11):
        Image.new("L", (15, 9), 20 * t).convert(["L", "RGBA", "RGB"][t % 3]).save(album / f"frame{t}.png")
    np.save(album / "actions.npy", np.arange(11) % 3)
    Path("clips/walk.poses.csv").write_text("x,y,z,yaw,pitch\n" + "".join(f"0,0,0,{t},0\n" for t in range(11)))
    cli("import", "clips", "actions=dmlab", "out=store")
    store = EpisodeStore(Path("store"))
    assert store.frame_size == (9, 15)
    assert store.frames(0)[:, :, 4, 4].tolist() == [[20 * t] * 3 for t in range(11)]
    assert store.actions(0).argmax(1).tolist() == [t % 3 for t in range(10)]
    assert store.poses(0)[:, 3].tolist() == list(range(11))


def test_bad_episodes_stop_an_import_unless_they_may_be_skipped(cli):
    folder, command = Path("clips"), ["import", "clips", "actions=dmlab", "out=store"]
    for name, actions in (("a", 5), ("b", 3), ("c", 6), ("d", 5), ("e", 5)):
        clip(folder, name, actions=actions)
    (folder / "d.mp4").write_bytes((folder / "d.mp4").read_bytes()[:900])
    (folder / "e.csv").write_text("action\n\nleft\n" + "right\n" * 4)
    assert re.search(r"b\.mp4 has 6 frames, but .*b\.csv has 3 rows", cli(*command, status=2).err)
    said = cli(*command, "skip_bad=true").out
    assert all(
        words in said for words in ("Imported 2 episodes", "skipped 3", "d.mp4 cannot", "e.csv has an empty row")
    )
    clip(folder, "b")
    assert "Imported 3 episodes" in cli(*command, "skip_bad=true").out


def test_importing_again_keeps_the_split_and_every_episode(cli):
    command = ["import", "clips", "actions=dmlab", "out=store"]
    for name in ("Train/a", "Train/b", "valid/c", "stray"):
        clip(Path("clips"), name)
    assert "stray.mp4 lies beside the train and test" in cli(*command, status=2).err
    Path("clips/stray.mp4").unlink()
    Path("clips/stray.csv").unlink()
    cli(*command)
    Path("clips/Train/a.mp4").unlink()
    assert "such as Train/a" in cli(*command, status=2).err
    assert [entry["held_out"] for entry in EpisodeStore(Path("store")).index] == [False, False, True]


def test_limits_are_refused_before_reading(cli):
    clip(Path("clips"), "a")
    with Path("clips/a.csv").open("wb") as file:
        file.truncate(65 << 20)
    assert "limit of 64 MiB" in cli("import", "clips", "actions=dmlab", status=2).err
    (album := Path("wide/a")).mkdir(parents=True)
    Image.new("1", (5000, 8)).save(album / "0.png")
    (album / "actions.csv").write_text("action\nleft\n")
    assert "limit of 4096" in cli("import", "wide", "actions=dmlab", "out=other", status=2).err


def test_ten_times_the_video_takes_no_more_memory(tmp_path):
    peaks = []
    for frames in (30, 30, 300):
        write_mp4((folder := tmp_path / str(len(peaks))) / "a.mp4", np.zeros((frames, 3, 128, 128)))
        np.save(folder / "a.npy", np.zeros(frames, int))
        tracemalloc.start()
        import_folder(folder, ImportCommand(actions="dmlab", out=f"{folder}-store"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.05 * 270 * 3 * 128 * 128


def test_the_walk_through(cli, doom):
    page, store = (ROOT / "docs/own-data.md").read_text("utf-8"), EpisodeStore(doom)
    Path("actions.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    for episode in range(6):
        write_mp4(Path(f"clips/{episode}.mp4"), store.frames(episode).repeat(2, 2).repeat(2, 3))
        keys = store.actions(episode)[:, [CSGO.names.index(key) for key in "wsad"]].astype(int)
        turns = (np.diff(store.poses(episode)[:, 3]) + 180) % 360 - 180
        lines = [f"{','.join(map(str, row))},{turn:.1f}\n" for row, turn in zip(keys, turns, strict=True)]
        Path(f"clips/{episode}.csv").write_text("".join(["forward,back,left,right,turn\n", *lines]))
    commands = re.search(r"```sh\n(.*?)```", page, re.S)[1].replace("\\\n", "").splitlines()
    importing, inspecting, training = (shlex.split(command)[1:] for command in commands)
    cli(*importing)
    said = cli(*inspecting).out
    assert "WARNING" not in said
    assert "Timing fits" in said
    assert re.search("Direction fits for .*turn", said)
    assert '"data.mirror=[]"' in cli(*inspecting, "data.mirror=turn").out
    short = (
        "train.steps=2 train.batch_size=2 eval.episodes=2 eval.validation_episodes=2 eval.length=2 eval.distances=mse"
    )
    assert "model.afresh=actions" in cli(*training, "model.afresh=[]", *short.split(), status=2).err
    said = cli(*training, *short.split(), "wandb.mode=disabled").out
    assert "start afresh: denoiser.inner_model.act_emb.0.weight" in said
    assert re.search(r"turn turns [56]\.\d+° left", said)
    assert [row["step"] for row in rows("runs/mine", "validation")] == [0, 2]
    assert scores("runs/mine")["protocol"]["outward_action"] == ["turn"]
    check_env(stabletrain.WorldEnv("runs/mine"), skip_render_check=True)


@pytest.mark.parametrize(
    ("fault", "setting"),
    [
        (None, None),
        ("early", "data.action_shift=-1"),
        ("late", "data.action_shift=1"),
        ("mirrored", "data.mirror=[mouse_x_*]"),
    ],
)
def test_inspect_names_the_setting_that_mends_the_actions(cli, reference, fault, setting):
    for path in (reference / "doom/hdf5").glob("*.hdf5") if fault else []:
        with h5py.File(path) as file:
            frames, actions = (np.stack([file[f"frame_{t}_{part}"][()] for t in range(100)]) for part in "xy")
        frames = frames[:, ::5, ::5, ::-1].transpose(0, 3, 1, 2)
        actions = np.roll(actions, {"early": -1, "late": 1}.get(fault, 0), axis=0)
        write_hdf5(Path("copy") / path.name, frames[..., ::-1] if fault == "mirrored" else frames, actions)
    if fault:
        warnings = re.findall("WARNING.*", cli("inspect", "copy").out)
        assert len(warnings) == 1
        assert setting in warnings[0]
    said = cli("inspect", *(["copy", setting] if fault else [reference / "doom/hdf5"]), "out=seen").out
    assert "WARNING" not in said
    assert "Timing fits" in said
    assert "Direction fits for mouse_x_*" in said
    assert Image.open("seen/contact-sheet.png").height > 6 * 60


def test_a_mended_store_trains_on_the_right_actions(world):
    store = EpisodeStore(world / "store")
    for shift, frames, actions in ((1, slice(0, -1), slice(1, None)), (-1, slice(1, None), slice(0, -1))):
        mended = open_dataset(store, DataSettings(action_shift=shift, mirror="mouse_x_*"), store.frame_size, CSGO).store
        assert np.array_equal(mended.frames(3), store.frames(3)[frames])
        assert mended.fingerprint != store.fingerprint
        assert np.array_equal(mended.actions(3), CSGO.invert(store.actions(3)[actions]))


def test_inspect_describes_a_model(cli):
    said = cli("inspect", "doom-small").out
    assert "30×56" in said
    assert re.search(r"mouse_x_-60 +mouse_x_\+60", said)
    assert re.search("left_click +none", said)


class Dial(gymnasium.Env):
    """Its picture shows the last action, flattened."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    observation_space = gymnasium.spaces.Discrete(1)

    def __init__(self, kind, render_mode):
        spaces, self.render_mode, self.shown = gymnasium.spaces, render_mode, 0
        own = [spaces.Discrete(3, start=1), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]), spaces.Box(0, 1, (2,))]
        self.action_space = own[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.shown = gymnasium.spaces.flatten(self.action_space, action)[-1]
        return 0, 0, False, False, {}

    def render(self):
        return np.full((8, 8, 3), round(200 * float(self.shown)), np.uint8)


@pytest.mark.parametrize("kind", range(4))
def test_recording_an_environment(cli, kind):
    if "Dial-v0" not in gymnasium.registry:
        gymnasium.register("Dial-v0", Dial)
    settings = ["episodes=2", "length=40", "frame_size=[4,4]", f"env_arguments={json.dumps({'kind': kind})}"]
    cli("record", "env=Dial-v0", "out=store", *settings)
    store, space = EpisodeStore(Path("store")), ActionSpace.named("store/actions.yaml")
    assert store.actions(0).shape == (39, space.size)
    assert store.actions(0)[:, -1].std() > 0
    assert np.allclose(store.frames(0)[1:, 0, 0, 0] / 200, store.actions(0)[:, -1], atol=0.01)
    assert "cannot be made" in cli("record", "env=Missing-v0", status=2).err


def test_the_advised_mirror_undoes_a_wrong_one():
    space = ActionSpace.named("dmlab")
    assert toggled(space, [], ["left"]) == ["left"]
    assert toggled(space, ["right"], ["left"]) == []
    assert toggled(CSGO, ["a"], ["mouse_x_*"]) == ["a", "mouse_x_*"]
