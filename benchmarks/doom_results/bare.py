"""The runs, tables and picture of the bare Doom world."""

from collections.abc import Callable
from pathlib import Path

from formats import forcing_table, loopnav_table, run_forcing, run_loopnav
from page import Rows
from perturbations import perturbations_table, run_perturbations
from PIL.Image import Image
from work import Course, Job, Run, Scoring, read

from stabletrain.evaluation.result import Result
from stabletrain.report.pictures import film_strips
from stabletrain.report.text import flag_text, score_text

OTHER_MAP = "{map: health_gathering_supreme, episodes: 160, length: 100, seed: 1, hold_out: 2}"
SETTINGS = {
    "turn": ("eval.episodes=128",),
    "turn-48": ("eval.length=48",),
    **{name: (f"eval.protocol={name}",) for name in ("full-circle", "off-path", "strafe", "forward-back")},
    "other-map": (f"data.record={OTHER_MAP}",),
    "unseen": ("eval.context=1", "eval.length=20"),  # from one real frame, the view 120° away shares nothing with it
}
COURSES = {name: Course(name, "doom/control", ("eval.distances=[lpips,mse]", *own)) for name, own in SETTINGS.items()}
STAGES = {"Without memory": ("doom/memory", "methods.memory=false"), "With memory": ("doom/memory",)}


def jobs() -> dict[str, Job]:
    scorings = [Scoring(course, references=name == "off-path") for name, course in COURSES.items()]
    runs = {name: Run(name, [stage], scorings) for name, stage in STAGES.items()}
    return {"Forcing": run_forcing, **runs, "LoopNav": run_loopnav, "Perturbations": run_perturbations}


def loops_table(out: Path) -> Rows:
    def row(title: str, course: str, pick: Callable[[Result], dict]) -> list[str]:
        control, memory = (read(out, name, COURSES[course]) for name in STAGES)
        pasting = control.references.get("First frame pasted")
        against = score_text(pick(pasting or control)) + (" (pasting)" if pasting else "")
        return [title, score_text(pick(memory)), against, flag_text(memory)]

    def ws(result: Result) -> dict:
        return result.scores["ws_lpips"]

    def gap(result: Result) -> dict:
        return ws(result)["discrepancy"]

    return [
        ["Measure", "Memory", "Control", "Flags"],
        row("Turn, N = 16: WS-LPIPS", "turn", ws),
        row("Turn, N = 48: d(a,c)", "turn-48", gap),
        row("Full circle: d(a,c)", "full-circle", gap),
        row(
            "Off-path: the frame before the last, against the truth", "off-path", lambda r: r.paths["before_last_lpips"]
        ),
        row("Strafe: WS-LPIPS", "strafe", ws),
        row("Forward and back: WS-LPIPS", "forward-back", ws),
        row("Another map, turn: WS-LPIPS", "other-map", ws),
        row("A view never seen, against the truth: LPIPS", "unseen", lambda r: r.paths["far_end_lpips"]),
        row("A view never seen, against the truth: MSE", "unseen", lambda r: r.paths["far_end_mse"]),
    ]


def walking_picture(out: Path) -> Image:
    results = {name: read(out, name, COURSES["strafe"]) for name in STAGES}
    videos = {f"{name}, loop {number}": result.videos[number] for number in (0, 1) for name, result in results.items()}
    return film_strips(videos, results["With memory"].turn)


TABLES = {
    "loops": loops_table,
    "forcing": forcing_table,
    "loopnav": loopnav_table,
    "perturbations": perturbations_table,
}
PICTURES = {"walking.png": walking_picture}
