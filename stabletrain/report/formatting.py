"""Names, scores and flags as short pieces of text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from stabletrain.evaluation.result import Result

INTERVAL = re.compile(r"([-+]?\d+\.\d+ \[[-+\d.]+, [-+\d.]+\])")
"""A mean with its interval, as `score_text` writes them. No line may break inside one."""


def label(name: str) -> str:
    """`ws_lpips` as the paper writes it."""
    kinds = {
        "way_back_": "Way back, ",
        "truth_": "Against the truth, ",
        "far_end_": "Truth at b, ",
        "before_last_": "Truth a step before c, ",
        "replay_": "Replay ",
        "revisit_": "Revisit ",
        "turned_": "After a turn, ",
        "walked_": "After a walk, ",
        "context_only_": "Context only, ",
        "gain_": "Gain from the past, ",
        "seen_": "Seen before, ",
        "unseen_": "Never seen, ",
    }
    if name == "misalignment":
        return "Misalignment"
    prefix = next((prefix for prefix in kinds if name.startswith(prefix)), "")
    short = name.removeprefix(prefix).upper().replace("_", "-").replace("MET3R", "MEt3R")
    return kinds.get(prefix, "") + short.replace("-UNGUARDED", " (unguarded)")


def _form(value: float, signed: bool = False) -> str:
    return f"{'+' if signed else ''}.{2 if abs(value) >= 10 else 3 if abs(value) >= 0.1 else 4}f"


def score_text(score: Mapping[str, Any], signed: bool = False) -> str:
    """The mean, its interval in square brackets, and in round ones whatever must be quoted with it."""
    if score["mean"] is None:
        return "undefined"
    form = _form(score["mean"], signed)
    text = f"{score['mean']:{form}}"
    if score["ci95"]:
        text += f" [{score['ci95'][0]:{form}}, {score['ci95'][1]:{form}}]"
    if "real_against_real" in score:
        text += f" (n = {score['n']}; real against real {score['real_against_real']:{form}})"
    if "share" in score:  # a clip without such pixels has no value, whichever model draws it
        return text + f" ({score['share']:.0%} of the pixels)"
    if "clips" in score:
        text += f" ({score['clips']} of the clips)"
    if "direction_only" in score:
        text += " (only its direction is checked)"
    if "flag" in score:
        text += f" (flagged; overlap {score['overlap']['mean']:.0%})" if "overlap" in score else " (flagged)"
    return text + (f" ({score['undefined']} of {score['n']} undefined)" if score["undefined"] else "")


def flag_text(result: Result) -> str:
    """The names of its flags, or else `none` with the number of checks that were not made, or `not checked`."""
    if result.flags or not result.is_checked:
        return ", ".join(dict.fromkeys(flag["name"] for flag in result.flags)) or "not checked"
    missing = len(result.checks_not_made)
    return f"none ({missing} check{'s' * (missing > 1)} not made)" if missing else "none"


def flagged_name(name: str, result: Result) -> str:
    return f"{name} (flagged)" if result.flags else name


def not_made_sentence(result: Result) -> str:
    """Empty if every check was made."""
    return f"These checks were not made: {'; '.join(result.checks_not_made)}." if result.checks_not_made else ""


def cell(scores: Mapping[str, Any], name: str) -> str:
    """One of `scores` for a table, or a dash if it is missing."""
    return score_text(scores[name]) if name in scores else "-"


def cell_parts(text: str) -> tuple[str, str, str]:
    """What `score_text` wrote, as its mean, interval and remarks. Any other text comes back whole, as the first."""
    found = re.fullmatch(r"([-+]?\d+\.\d+)(?: (\[.*?\]))?(?: (\(.*\)))?", text)
    return (found[1], found[2] or "", found[3] or "") if found else (text, "", "")


def number_text(value: float | None) -> str:
    """With as many digits as `score_text` gives a mean."""
    return "undefined" if value is None else f"{value:{_form(value)}}"


def mean_text(score: Mapping[str, Any]) -> str:
    """The mean alone."""
    return number_text(score["mean"])


def unit_of(result: Result) -> str:
    """What it was scored on."""
    return "clip" if result.is_replay else "loop"


def listed(words: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
