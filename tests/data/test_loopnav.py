"""LoopNav's records, SGCS and protocol."""

import copy
import json
import math
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import stabletrain
from stabletrain import UserError
from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.evaluation import LoopNavSettings
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.formats.loopnav.clips import find_clips
from stabletrain.data.formats.loopnav.records import Records, camera_bin
from stabletrain.data.formats.masks import read_masks, write_masks
from stabletrain.evaluation.protocols.loopnav.protocol import LoopNav
from stabletrain.metrics import segmenters, sgcs
from stabletrain.report.loopnav import write_loopnav
from stabletrain.training.resume import stored_config

SPACE = ActionSpace.named("loopnav")


def masks(**categories):
    found = []
    for name, boxes in categories.items():
        for left, top, width, height in boxes:
            found.append((name, np.zeros((60, 80), bool)))
            found[-1][1][top : top + height, left : left + width] = True
    return found


def test_the_worked_examples():
    first = (
        masks(sky=[(0, 0, 80, 20)], building=[(10, 30, 10, 10), (50, 30, 10, 10)]),
        masks(sky=[(0, 0, 80, 24)], building=[(13, 34, 10, 10)], tree=[(65, 30, 10, 20)]),
    )
    second = (
        masks(flower=[(19, 9, 3, 3), (28, 9, 3, 3)], water=[(40, 30, 3, 3)]),
        masks(flower=[(23, 9, 3, 3), (11, 9, 3, 3)], water=[(46, 38, 3, 3)]),
    )
    assert [sgcs.frame_score(*first), sgcs.frame_score(*second)] == pytest.approx([0.925373, 0.666667], abs=1e-6)
    assert sgcs.clip_score([first, ([], []), (second[0], second[0])]) == pytest.approx((0.641791, 1), abs=1e-6)
    assert sgcs.matched(np.array([(10, 10), (11, 19), (20, 19)]), np.array([(11, 19), (20, 19), (21, 10)]), 10) == 2


def test_the_action_bins():
    checks = {-0.1: 0, -0.05: 2, -0.01: 4, 0: 5, 0.003: 5, 0.004: 6, 0.02: 7, 0.05: 8, 0.08: 9, 0.15: 10}
    assert {turn: camera_bin(turn) for turn in checks} == checks


def records(*extras):
    still = {"x": 0.5, "y": 64, "z": 0.5, "yaw": 0, "pitch": 0, "action": {"camera": [0, 0]}}
    return Records.parse(json.dumps([still | extra for extra in extras]).encode(), "clip.json")


def test_the_three_rules_for_the_return_point():
    far, near, home = (
        {"goal": goal} for goal in ({"x": 9, "y": 64, "z": 0}, {"x": 2, "y": 64, "z": 0}, {"x": 0, "z": 0})
    )
    out, back, marked = far | {"route_phase": "outbound"}, far | {"route_phase": "return"}, {"return_point": True}
    assert records({}, out | marked, out, back, back).return_point("ABA") == (1, None)
    assert records({}, out, out, back, back, home).return_point("ABA") == (2, None)
    assert records({"goal": None}, out, out, out, home, home).return_point("ABCA") == (3, None)
    assert records({}, far, far, home, home).return_point("ABA") == (2, None)
    turn, doubt = records({}, far, near, home).return_point("ABCA")
    assert turn == 1
    assert "within 2 blocks" in doubt
    for task, extras in (("ABA", [{}, marked, marked, {}]), ("ABCA", [{}, far, far]), ("TURN", [{}, far, {}])):
        with pytest.raises(UserError, match=r"clip\.json .*return point"):
            records(*extras).return_point(task)
    with pytest.raises(UserError, match="record 1"):
        records({}, {"yaw": math.nan})


@pytest.mark.parametrize(
    ("collector", "stale", "expected"),
    [({"route_phase": "outbound"}, False, [0, 0]), ({}, False, [1, 0]), ({"route_phase": "outbound"}, True, [1, 1])],
)
def test_which_step_a_records_action_belongs_to(collector, stale, expected):
    actions = records(collector, {"action": {"forward": True, "camera": [0.1, 0]}}, {}).actions(stale)
    assert [actions[:, SPACE.names.index(name)].tolist().index(1) for name in ("forward", "yaw_10")] == expected


def test_poses_face_the_way_that_minecraft_walks():
    start, end = records({"yaw": 0.7, "pitch": 0.2}, {"x": 0.5 - math.sin(0.7), "z": 0.5 - math.cos(0.7)}).poses()
    assert (end - start)[:3] == pytest.approx([math.cos(0.7), math.sin(0.7), 0])
    assert start[3:] == pytest.approx(np.degrees([0.7, -0.2]))


def test_recorded_loops_close(loops):
    clips = find_clips(loops)
    assert sorted((clip.split, clip.task) for clip in clips) == [
        (s, t) for s in ("test", "train") for t in ("ABA", "ABCA", "TURN")
    ]
    for clip in clips:
        own = clip.records()
        poses, turn = own.poses(), own.return_point(clip.task)[0]
        assert np.linalg.norm(poses[-1, :2] - poses[0, :2]) < 1.5
        if clip.task == "TURN":
            assert len(poses) == 2 * turn + 4
            assert poses[turn + 1, 3] == pytest.approx(poses[turn - 2, 3], abs=0.2)
        else:
            assert own.rows[turn + 1]["route_phase"] == "return" != own.rows[turn]["route_phase"]


def test_tars_read_as_folders_do_and_are_never_unpacked(loops, tmp_path):
    def opened(path, **more):
        settings = DataSettings(path=str(path), **more)
        return open_dataset(find_data(settings, (9, 16)), settings, (9, 16), SPACE)

    plain = shutil.copytree(loops / "TURN", tmp_path / "plain/TURN").parent
    for location in (plain / "TURN").iterdir():
        (tmp_path / "tars/TURN").mkdir(parents=True, exist_ok=True)
        with tarfile.open(tmp_path / f"tars/TURN/{location.name}.tar", "w") as tar:
            tar.add(location, ".")
            tar.add(loops / "train.csv", "../../../escaped.json")
    name = find_clips(plain)[0].name
    (tmp_path / "tars/val.csv").write_text(f"Validation clips\r\nVideo_Path;biome\r\n{name}.avi;doom\r\n")
    one, other = opened(plain), opened(tmp_path / "tars")
    assert one.store.fingerprint == other.store.fingerprint
    assert not list(tmp_path.parent.glob("**/escaped.json"))
    assert (one.splits.train, other.splits.validation, other.splits.test) == ([0], [0], [1])
    (plain / f"{name}.json").write_text(json.dumps(json.loads((plain / f"{name}.json").read_text())[:-1]))
    with pytest.raises(UserError, match=r"avi has \d+ frames for \d+ records"):
        opened(plain)
    assert "1 episode(s) were skipped" in opened(plain, skip_bad=True).notes[-1]


def test_scoring_videos_aligns_each_task_by_its_rule(cli, loops):
    """The true way back, with 5 frames too many: at the end for TURN and ABA, and at the start for ABCA."""
    clips = [clip for clip in find_clips(loops) if clip.split == "test"]
    for clip in clips:
        own, (known, by) = clip.records(), read_masks(loops / f"masks/{clip.name}.npz")
        frames, way_back = np.stack(list(clip.frames(own))), [*range(own.return_point(clip.task)[0], len(own.rows))]
        order = [0] * 5 + way_back if clip.task == "ABCA" else way_back + [0] * 5
        (Path("videos") / clip.name).parent.mkdir(parents=True)
        np.save(f"videos/{clip.name}.npy", frames[order])
        write_masks(Path(f"made/{clip.name}.npz"), {k: known[t] for k, t in enumerate(order)}, by)
    command = ["score", "videos", f"data.path={loops}", "eval.distances=mse", "eval.loopnav.segmenter=masks"]
    said = cli(*command, "eval.loopnav.masks=made", "out=scored").out
    result = json.loads(Path("scored/loopnav.json").read_text())
    assert [(clip["sgcs"], clip["ssim"]) for clip in result["clips"]] == [(1, pytest.approx(1, abs=1e-4))] * 3
    assert "ready-made masks by the Doom engine" in said
    assert "WorldMem" not in said
    Path("list.json").write_text(
        json.dumps({"samples": [{"source_video": f"/x/{clips[0].name}.avi".replace("ABA", "ABA_FIXED")}]})
    )
    cli(*command, "eval.loopnav.masks=made", "eval.loopnav.benchmark=list.json", "out=listed")
    assert list(json.loads(Path("listed/loopnav.json").read_text())["groups"]) == ["ABA 5"]
    assert "3 video(s) are longer" in said
    assert "compared at" in said
    turn = next(clip for clip in clips if clip.task == "TURN")
    for words, mistake in {
        "own split": lambda: ["data.test_split=0.5"],
        "of none of the frames": lambda: write_masks(Path(f"made/{turn.name}.npz"), {1: known[0]}, by),
        "as long as the whole": lambda: np.save(f"videos/{turn.name}.npy", list(turn.frames(turn.records()))),
        "both named for one clip": lambda: Path(f"videos/{turn.name}.mp4").touch(),
    }.items():
        assert words in cli(*command, "eval.loopnav.masks=made", *(mistake() or []), "out=bad", status=2).err
    for unlike in ("nothing", "segmenter", "list", "clips", "context", "size"):
        record = copy.deepcopy(result) | {"published_segmenter": unlike != "segmenter"}
        record["protocol"]["benchmark"] = None if unlike == "list" else "minecraft.json"
        record["model"]["real_frames"] = "all" if unlike == "context" else 32
        record["clips"] = [clip | {"size": [36, 64] if unlike == "size" else [180, 320]} for clip in record["clips"]]
        for group in record["groups"].values():
            group["sgcs"]["n"] = 240 if unlike == "clips" else 60
        write_loopnav(Path(unlike), record)
        assert ("| 0.839 ± 0.14 |" in Path(unlike, "loopnav.md").read_text()) == (unlike == "nothing")


@pytest.fixture
def score_listed(cli, loops):
    """Scores the ABA test clip, from a copy of it, with its true frames from `first` on as a baseline writes them."""
    clip = next(clip for clip in find_clips(loops) if (clip.split, clip.task) == ("test", "ABA"))
    _, location, reach, stem = clip.name.split("/")
    shutil.copytree(loops / "ABA" / location, f"data/ABA/{location}")
    own, (known, by) = clip.records(), read_masks(loops / f"masks/{clip.name}.npz")
    frames = np.stack(list(clip.frames(own)))

    def run(first, marker, status=0, **listed):
        name = f"ABA_FIXED/{reach}/{location}/{stem}"
        Path("videos", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"videos/{name}.npy", frames[first:])
        write_masks(Path(f"made/{name}.npz"), {t - first: known[t] for t in range(first, len(frames))}, by)
        marked = [row | {"return_point": t == marker} for t, row in enumerate(own.rows)]
        Path(f"data/{clip.name}.json").write_text(json.dumps(marked))
        sample = {"source_video": f"{clip.name}.avi", "raw_frames": len(frames), "raw_return_point": first} | listed
        Path("minecraft.json").write_text(json.dumps({"samples": [sample]}))
        section = f"segmenter: masks, masks: made, true_masks: {loops / 'masks'}, benchmark: minecraft.json"
        words = ["data.path=data", "eval.distances=mse", f"eval.loopnav={{{section}}}", "out=scored"]
        return cli("score", "videos", *words, status=status).err

    return run, own.return_point("ABA")[0]


def test_the_benchmarks_return_point_is_used_on_videos_in_the_baselines_layout(score_listed):
    run, by_phase = score_listed
    run(by_phase + 3, marker=None)
    (row,) = json.loads(Path("scored/loopnav.json").read_text())["clips"]
    assert (row["return_point"], row["missing_frames"], row["extra_frames"], row["sgcs"]) == (by_phase + 3, 0, 0, 1)
    assert row["ssim"] == pytest.approx(1, abs=1e-4)


def test_a_clip_that_contradicts_the_benchmark_is_refused(score_listed):
    run, turn = score_listed
    assert f"marks record {turn} as its return point" in run(turn + 3, turn, status=2)
    assert "gives raw_frames 7" in run(turn, turn, status=2, raw_frames=7)
    assert "whole number" in run(turn, None, status=2, raw_return_point="12")
    assert "no usable return point" in run(turn, None, status=2, raw_return_point=10**6)
    assert not Path("scored").exists()


def test_the_memory_recipe_trains_and_is_scored(cli, loops, world):
    settings = (
        "model.frame_size=[18,32] train.steps=1 train.batch_size=2 train.targets=1 eval.every=0 eval.distances=mse "
        "eval.loopnav.segmenter=taught eval.dino.size=28 wandb.mode=disabled methods.memory.scene.steps=2"
    )
    cli("train", "loopnav/memory", f"model.checkpoint={world / 'model'}", f"data.path={loops}", *settings.split())
    result = json.loads(Path("runs/loopnav-memory/loopnav.json").read_text())
    assert list(result["groups"]) == ["ABA 5", "ABCA 5", "TURN 60-90"]
    assert "memory" in result["model"]["methods"]
    assert "fitted to example masks" in result["protocol"]["segmenter"]["name"]
    assert not result["published_segmenter"]
    assert all(clip["ssim"] < 0.9 and clip["missing_frames"] == 0 for clip in result["clips"])

    model, config = stabletrain.load("runs/loopnav-memory"), stored_config(Path("runs/loopnav-memory"))
    config.data.skip_bad, rollout = True, model.rollout
    calls = iter(range(3))

    def failing_once(*arguments):
        if next(calls) == 1:
            raise UserError("It gave NaN.")
        return rollout(*arguments)

    model.rollout = failing_once
    with pytest.raises(UserError, match="gave NaN"):  # skipping is for the data's faults
        LoopNav(config.data, config.eval, model).score_model(model)


def test_a_model_is_scored_through_its_upsampler_and_with_a_baselines_swapped_colours(cli, loops):
    settings = (
        "model.checkpoint=doom-arena model.frame_size=[12,20] train.steps=1 train.batch_size=1 train.targets=1 "
        "eval.every=0 eval.distances=mse eval.resolution=upsampled eval.loopnav.segmenter=taught eval.dino.size=28 "
        "eval.loopnav.swapped_colours=true wandb.mode=disabled out=run"
    )
    cli("train", "loopnav/control", f"data.path={loops}", *settings.split())
    result = json.loads(Path("run/loopnav.json").read_text())
    assert result["protocol"]["sizes"] == ["36×60"]
    assert [clip["missing_frames"] for clip in result["clips"]] == [0] * 3
    assert any("Red and blue were swapped" in note for note in result["notes"])


def test_an_ade20k_model_gives_connected_parts_of_loopnavs_categories(tmp_path):
    from transformers import SegformerConfig, SegformerForSemanticSegmentation, SegformerImageProcessor

    config = SegformerConfig(depths=[1] * 4, hidden_sizes=[8, 8, 40, 8], id2label={0: "wall", 1: "palm, palm tree "})
    model = SegformerForSemanticSegmentation(config)
    model.decode_head.classifier.bias.data = torch.tensor([0, 1e3])
    for part in (model, SegformerImageProcessor(size={"height": 64, "width": 64})):
        part.save_pretrained(tmp_path)
    found = segmenters.Ade20k(LoopNavSettings(model=str(tmp_path)))(torch.zeros(3, 9, 16, dtype=torch.uint8))
    assert [(name, mask.sum()) for name, mask in found] == [("tree", 9 * 16)]


def test_sam3_is_prompted_for_eight_categories_at_loopnavs_threshold(tmp_path):
    """A tiny random SAM 3, whose every instance is given one score."""
    import transformers as hf

    small = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    backbone = small | {"num_hidden_layers": 1, "image_size": 56, "window_size": 2, "global_attn_indexes": [0]}
    vision = {"backbone_config": hf.Sam3ViTConfig(**backbone, pretrain_image_size=56), "fpn_hidden_size": 32}
    config = hf.Sam3Config(
        vision_config=vision,
        text_config=small | {"num_hidden_layers": 1, "vocab_size": 64, "projection_dim": 32},
        geometry_encoder_config=small | {"num_layers": 1},
        detr_encoder_config=small | {"num_layers": 1},
        detr_decoder_config=small | {"num_layers": 1, "num_queries": 2},
        mask_decoder_config={"hidden_size": 32, "num_attention_heads": 2},
    )
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = hf.CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[])
    hf.Sam3Model(config).save_pretrained(tmp_path)
    hf.Sam3Processor(hf.Sam3ImageProcessor(size={"height": 56, "width": 56}), tokenizer).save_pretrained(tmp_path)
    sam, prompts = segmenters.Sam3(LoopNavSettings(model=str(tmp_path))), []

    def rig(module, arguments, named, outputs):
        prompts.append(tokenizer.decode(named["input_ids"][0], skip_special_tokens=True).strip())
        outputs.pred_logits[:] = torch.tensor([0.55, 0.45]).logit()
        outputs.presence_logits[:], outputs.pred_masks[:] = 30, 5

    sam.network.register_forward_hook(rig, with_kwargs=True)
    found = sam(torch.zeros(3, 9, 16, dtype=torch.uint8))
    assert prompts == ["house", "tree", "flower", "grass", "water", "sky", "sand", "dirt"]
    assert not sam.is_published
    assert [(name, mask.shape) for name, mask in found] == [(name, (9, 16)) for name in ["building", *prompts[1:]]]
