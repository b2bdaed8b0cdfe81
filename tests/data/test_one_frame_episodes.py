"""Episodes of one frame take no action. Each command gives a result without them, or says what is missing."""

from support import scores, sliding_episode, store_of

from stabletrain.data.store import Episode

REPLAY = ["eval.protocol=replay", "eval.length=2", "eval.context=4", "eval.episodes=3", "eval.distances=mse", "out=o"]


def data(folder, lengths):
    whole = map(sliding_episode, range(len(lengths)))
    episodes = [Episode(e.name, e.frames[:n], e.actions[: n - 1]) for e, n in zip(whole, lengths, strict=True)]
    return [f"data.path={store_of(folder / 'store', episodes).folder}", "data.test_split=0.8"]


def test_generate_asks_for_actions(cli, world, tmp_path):
    assert "--actions" in cli("generate", world / "model", *data(tmp_path, [1] * 6), "--to", "x.mp4", status=2).err


def test_a_replay_asks_for_whole_recordings(cli, world, tmp_path):
    assert "give whole recordings" in cli("evaluate", world / "model", *data(tmp_path, [1] * 6), *REPLAY, status=2).err


def test_a_replay_uses_the_other_episodes(cli, world, tmp_path):
    drift = ["eval.dino.size=14", "eval.replay.drift=8"]
    cli("evaluate", world / "model", *data(tmp_path, [1, 8] * 10), *REPLAY, *drift)
    assert scores("o")["scores"]["replay_mse"]["n"] == 3
