"""The rows for Diffusion Forcing and for LoopNav, on Doom recorded in their formats. They run the shipped recipes."""

import re
from pathlib import Path

from work import run_folder

import stabletrain
from stabletrain.config.commands import RecordCommand
from stabletrain.config.resolve import resolve_recipe
from stabletrain.data.dataset import find_data, open_dataset
from stabletrain.data.recording import loopnav_recorder
from stabletrain.data.recording.command import record
from stabletrain.data.recording.doom import Doom
from stabletrain.evaluation.evaluator import Evaluator
from stabletrain.evaluation.measures.distances import load_distances
from stabletrain.evaluation.paired import difference
from stabletrain.evaluation.result import SCORES, Result
from stabletrain.metrics.intervals import estimate
from stabletrain.report import loopnav
from stabletrain.report.text import cell, flag_text, score_text
from stabletrain.storage.run_folders import REPORT
from stabletrain.training.run import train
from stabletrain.utils.files import read_json

FORCING = {
    "Control": [],
    "Memory": ["methods.memory.scene=false"],
    "DA": ["methods.reverse_augmentation=true"],
    "IRP": ["methods.inverse_prediction=true"],
    "LCL": ["methods.long_context.length=4"],
}
LOOPNAV = {"Control": ["methods.memory=false"], "Memory": []}
LONG_WALKS = 16  # test clips of ABA at range 15, and as many of ABCA


def _train(recipe: str, folder: Path, last_file: str, *words: str):
    config = resolve_recipe(recipe, [*words, f"out={folder}", "wandb.mode=disabled"])
    if not (folder / last_file).exists():
        train(config)
    return config


def forcing_scores(out: Path, name: str) -> Path:
    return out / "scores/forcing" / name.lower()


def run_forcing(out: Path, words: tuple[str, ...]) -> None:
    data, base = out / "data/doom-teco", run_folder(out, "Forcing Base")
    record(RecordCommand(format="teco", out=str(data), episodes=200, length=100, frame_size=[24, 24], clearance=40))
    _train("doom/forcing-pretrain", first := run_folder(out, "Forcing pretrained"), REPORT, f"data.path={data}")
    _train("doom/forcing-base", base, REPORT, f"data.path={data}", f"model.checkpoint={first}")
    common = [*words, f"data.path={data}", f"model.checkpoint={base}"]
    for name, own in {"Base": [], **FORCING}.items():
        config = _train("doom/forcing", folder := run_folder(out, f"Forcing {name}"), REPORT, *common, *own)
        if not (forcing_scores(out, name) / SCORES).exists():
            model = stabletrain.load(folder)
            size, space = model.frame_size, model.action_space
            dataset = open_dataset(find_data(config.data, size), config.data, size, space)
            evaluator = Evaluator(model, dataset, "test", config.eval, load_distances(config.eval), references=False)
            evaluator.score(model).save(forcing_scores(out, name))


def forcing_table(out: Path) -> list[list[str]]:
    results = {name: Result.read(forcing_scores(out, name)) for name in ("Base", *FORCING)}
    rows = [["", "WS-LPIPS", "Difference from control", "Discrepancy", "Speed out", "Speed back", "Flags"]]
    for name, result in results.items():
        checks, ws = result.record["checks"][str(result.length)], result.scores["ws_lpips"]
        gap = "-" if name == "Control" else score_text(difference(result, results["Control"], "ws_lpips"), True)
        speeds = [cell(checks, leg) for leg in ("speed_out", "speed_back")]
        rows.append([name, score_text(ws), gap, cell(ws, "discrepancy"), *speeds, flag_text(result)])
    return rows


def record_loops(folder: Path) -> None:
    """The recipe's data, which has 2 test clips in each group, and more of the long walks."""
    record(settings := RecordCommand(format="loopnav", out=str(folder), episodes=160))
    with Doom(settings.map, settings.frame_size, labelled=True) as doom:
        for number in range(settings.episodes * LONG_WALKS // 2):
            _, span, location, _ = loopnav_recorder.clip_of(settings, number)
            if span == "15" and location in (19, 20):
                loopnav_recorder.write_episode(doom, settings, number, folder)


def run_loopnav(out: Path, words: tuple[str, ...]) -> None:
    record_loops(data := out / "data/doom-loops")
    for name, own in LOOPNAV.items():
        _train("doom/loopnav", run_folder(out, f"LoopNav {name}"), loopnav.SCORES, *words, f"data.path={data}", *own)


def loopnav_table(out: Path) -> list[list[str]]:
    records = {name: read_json(run_folder(out, f"LoopNav {name}") / loopnav.SCORES) for name in LOOPNAV}
    columns = [(metric, name) for metric in ("sgcs", "lpips", "ssim") for name in LOOPNAV]
    rows = [["", "Clips", *(f"{metric.upper()}, {name.lower()}" for metric, name in columns)]]
    for group in loopnav.in_order(groups := records["Control"]["groups"]):
        cells = [loopnav.spread_text(records[name]["groups"][group][metric]) for metric, name in columns]
        rows.append([group, str(groups[group]["sgcs"]["n"]), *cells])
    pairs = list(zip(records["Memory"]["clips"], records["Control"]["clips"], strict=True))
    for title, pattern in (("TURN", "TURN.*"), ("Walks at range 5", ".* 5"), ("Walks at range 15", ".* 15")):
        own = [pair for pair in pairs if re.fullmatch(pattern, pair[0]["group"])]
        gaps = {metric: estimate([a[metric] - b[metric] for a, b in own], range(len(own))) for metric, _ in columns}
        cells = [score_text(gaps[metric], True) if name == "Memory" else "" for metric, name in columns]
        rows.append([f"{title}, memory less control", str(len(own)), *cells])
    return rows
