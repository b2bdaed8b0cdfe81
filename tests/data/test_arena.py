"""The arena's parts, and measuring motion behind a HUD."""

import zlib

import numpy as np
import pytest
import torch
from support import CSGO, LEFT, scores

import stabletrain
from stabletrain.config.recording import Recording
from stabletrain.data.recording.doom import Doom
from stabletrain.data.recording.doom_recorder import record_episode, recording
from stabletrain.data.recording.simulator import Simulator
from stabletrain.data.store import EpisodeStore
from stabletrain.evaluation.measures.real_motion import step_motion
from stabletrain.fitting.overlay import overlay_of
from stabletrain.utils.pixels import shrink

PARTS = {"hud": False, "loose_mouse": False, "look": False, "creatures": 0, "restless": False}


def recorded(number=0, length=60, **parts):
    settings = Recording(arena=PARTS | parts if parts else None, length=length)
    with Doom(settings.map, settings.frame_size, arena=settings.arena) as doom:
        return record_episode(doom, settings, number)


def test_the_bare_world_records_what_it_always_has():
    """The poses that the first release recorded, and the identity under which it cached them."""
    episode = recorded(3, 100)
    assert zlib.crc32(episode.actions.tobytes()) == 3714712116
    assert episode.poses[-1] == pytest.approx([683.9036, 59.5219, 0.0, 249.3018, 0.0], abs=1e-3)
    with recording(Recording()) as source:
        details = {"map": "my_way_home", "episodes": 200, "length": 200, "frame_size": [30, 56], "seed": 1}
        assert source.identity == [1, details | {"hold_out": 5}]


def test_each_part_can_be_switched_on_alone():
    bare, hud, loose, look = recorded(), recorded(hud=True), recorded(loose_mouse=True), recorded(look=True)
    assert (hud.poses == bare.poses).all()
    assert (hud.frames[:, :, :12] == bare.frames[:, :, :12]).all()
    assert (hud.frames[:, :, 24:] != bare.frames[:, :, 24:]).mean() > 0.1
    assert np.ptp(bare.poses[:, 4]) == np.ptp(loose.poses[:, 4]) == 0
    assert np.ptp(look.poses[:, 4]) > 2
    assert (recorded(restless=True).actions != bare.actions).any()


def test_turns_fill_their_bin_and_the_player_looks_about_and_seldom_rests(arena):
    store = EpisodeStore(arena)
    actions, steps = (
        np.concatenate(rows)
        for rows in zip(*((store.actions(e), np.diff(store.poses(e), axis=0)) for e in range(24)), strict=True)
    )
    turns = steps[actions[:, CSGO.names.index("mouse_x_-60")] == 1, 3] % 360
    assert 4.45 < turns.min() < 4.8
    assert 7.7 < turns.max() < 8.05
    assert (steps[actions[:, CSGO.names.index("mouse_y_+20")] == 1, 4] > 1.4).all()
    moved, walks = np.linalg.norm(steps[:, :2], axis=1), actions[:, :4].any(axis=1)
    assert (moved == 0).mean() < 0.2
    assert ((moved < 0.5) & walks).any()
    assert store.full_frames(0).shape == (56, 3, 90, 168)
    assert np.abs(shrink(torch.tensor(store.full_frames(0)), (30, 56)).numpy() - store.frames(0).astype(int)).mean() < 1


def test_the_simulator_repeats_the_arena_and_its_creatures_walk(arena):
    store = EpisodeStore(arena)
    with Simulator(store, surveys=True) as simulator:
        surveys = [simulator.survey(episode, 10, 40) for episode in range(6)]
        assert all(np.allclose(survey.poses, store.poses(e)[10:50], atol=1e-3) for e, survey in enumerate(surveys))
        episode = max(range(6), key=lambda e: surveys[e].creatures.sum())
        position = 10 + int(surveys[episode].creatures.sum((1, 2)).argmax())
        waiting = simulator.branch(episode, position, np.stack([CSGO.vector()] * 30))
        exact = simulator.branch(0, 0, np.stack([LEFT] * 4))
    assert surveys[episode].creatures.any()
    assert (waiting.frames[-1] != waiting.frames[20]).any()
    assert np.diff(exact.poses[:, 3]) % 360 == pytest.approx([6] * 4, abs=0.02)


def test_a_hud_does_not_shorten_measured_turns(arena, doom):
    overlay = overlay_of(EpisodeStore(arena), range(24))
    assert overlay[27, 27]
    assert overlay[27, 3]
    assert not overlay[:12].any()
    assert overlay.float().mean() < 0.15
    assert overlay_of(EpisodeStore(doom), range(12)) is None

    def turns(**parts):
        with Doom("my_way_home", [30, 56], arena=Recording(arena=PARTS | parts).arena) as world:
            world.reset(5)
            return torch.tensor(np.stack([world.frame for _ in range(60) if world.step(LEFT)]))

    bare, covered = turns(), turns(hud=True)
    true, naive = (step_motion(frames[:-1], frames[1:])[:, 0].sum() for frames in (bare, covered))
    assert step_motion(covered[:-1], covered[1:], overlay)[:, 0].sum() == pytest.approx(true, rel=0.03)
    assert naive < 0.93 * true


def test_models_get_no_poses_in_the_arena(cli, arena, doom):
    class Listening:
        def rollout(self, frames, actions, poses):
            given.append(poses)
            return frames[:, -1:].expand(-1, 2, -1, -1, -1)

    given = []
    for folder in (arena, doom):
        stabletrain.evaluate(Listening(), folder, actions="csgo", distances=["mse"], episodes=1, length=1, context=2)
    assert given[0] is None
    assert given[1].shape == (1, 2, 5)
    words = [f"data.path={arena}", "train.steps=1", "train.batch_size=1", "eval.every=0", "wandb.mode=disabled"]
    assert "Poses are added up from the actions" in cli("train", "doom/memory", *words).out


def test_the_bundled_arena_model_is_scored_upsampled_beside_the_simulator(cli, arena):
    cli(
        "evaluate",
        "doom-arena",
        f"data.path={arena}",
        "eval.episodes=3",
        "eval.length=2",
        "eval.distances=mse",
        "out=o",
    )
    record = scores("o")
    assert record["protocol"]["resolution"] == [90, 168]
    assert record["model"]["sampler"]["steps"] > 1
    assert record["references"]["Simulator"]["paths"]["2"]["truth_mse"]["mean"] < 1e-4
    guessing = record["references"]["Unrelated frames"]["paths"]["2"]["truth_mse"]["mean"]
    assert record["paths"]["2"]["truth_mse"]["mean"] < guessing


def test_the_arena_is_refused_where_a_recording_has_no_place_for_it(cli):
    assert "arena: this kind of recording has no use" in cli("record", "format=teco", "arena=true", status=2).err
