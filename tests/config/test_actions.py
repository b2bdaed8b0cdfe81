import re

import numpy as np
import pytest
from support import CSGO, LEFT, RIGHT, ROOT, SHOOT

from stabletrain import UserError
from stabletrain.config.actions import ActionSpace


def test_csgo_indices_are_upstreams():
    assert CSGO.size == 51
    assert np.flatnonzero(CSGO.vector()).tolist() == [24, 43]
    assert np.flatnonzero(LEFT).tolist() == [18, 43]
    assert np.flatnonzero(CSGO.invert(LEFT)).tolist() == [30, 43]
    assert np.flatnonzero(CSGO.invert(CSGO.vector(["w", "a", "mouse_y_+200"]))).tolist() == [2, 3, 24, 36]
    assert CSGO.invertible(np.stack([LEFT, RIGHT, SHOOT])).tolist() == [True, True, False]


def test_inverting_twice_changes_nothing():
    actions = (np.random.default_rng(0).random((2000, 51)) < 0.1).astype(np.float32)
    actions = actions[CSGO.invertible(actions)]
    assert len(actions) > 100
    assert (CSGO.invert(CSGO.invert(actions)) == actions).all()


def test_atari_spaces_are_the_emulators():
    ale_py = pytest.importorskip("ale_py")
    from ale_py import roms

    games = sorted(path.stem for path in (ROOT / "configs/actions/atari").glob("*.yaml"))
    assert len(games) == 26
    for game in games:
        emulator = ale_py.ALEInterface()
        emulator.loadROM(str(roms.get_rom_path(re.sub(r"(?<!^)([A-Z])", r"_\1", game).lower())))
        assert ActionSpace.named(f"atari/{game}").names == [a.name for a in emulator.getMinimalActionSet()]


def test_a_users_file(tmp_path):
    path = tmp_path / "maze.yaml"
    path.write_text("kind: discrete\nnames: [stay, left, right]\nidle: [stay]\nopposites: [[left, right]]")
    space = ActionSpace.named(str(path))
    assert space.invert(space.encode(np.array([0, 1, 2]))).argmax(1).tolist() == [0, 2, 1]
    path.write_text(path.read_text().replace("[[left,", "[[lfet,"))
    with pytest.raises(UserError, match=r"maze\.yaml.*lfet.*Did you mean left"):
        ActionSpace.named(str(path))


def test_names_stay_as_they_are_typed(tmp_path):
    (path := tmp_path / "keys.yaml").write_text("kind: multi_hot\nnames: [010, 1.50, true, dx]\naxes: {dx: 1.5}")
    space = ActionSpace.named(str(path))
    assert space.names == ["010", "1.50", "true", "dx"]
    assert space.axes == {"dx": 1.5}
