"""The table of what the checks measured, in which each flag stands beside the measure that raised it."""

from collections.abc import Iterator, Mapping

from stabletrain.evaluation.measures import checks
from stabletrain.evaluation.protocols.recorded import HALVES
from stabletrain.evaluation.protocols.replay.drift import QUARTERS
from stabletrain.evaluation.result import Result
from stabletrain.metrics.intervals import Score
from stabletrain.report import meanings
from stabletrain.report.formatting import flag_text, score_text

_LEGS = checks.LEGS | HALVES | QUARTERS
_SOUND = {name: {"mean": 1.0} for name in ("continuity", *checks.LOOKS)} | {"colour_shift": {"mean": 0.0}}


def _measures(result: Result) -> Iterator[tuple[str, str, Score, int]]:
    """Each one's title, name and value, and the length that its flag would have."""
    groups = [
        (int(n), "" if int(n) == result.length else f", N = {n}", own)
        for n, own in result.record.get("checks", {}).items()
    ]
    if "drift" in result.record:
        groups.append((result.record["drift"]["steps"][-1], " in the long runs", result.drift_checks))
    for length, where, measures in groups:
        for name, measure in measures.items():
            kind, _, leg = name.partition("_")
            is_leg = leg in _LEGS
            title = f"{kind} {_LEGS[leg]}" if is_leg else name.replace("_", " ")
            yield title.capitalize() + where * (leg not in QUARTERS), kind if is_leg else name, measure, length


def _cell(result: Result, name: str, measure: Score, length: int) -> tuple[str, str | None]:
    """Its text, and the flag that it raised."""
    if measure["mean"] is None:
        return "does not apply" if name == "teleport" else "not made", None  # no true video ends elsewhere
    text, raised = score_text({**measure, "ci95": None}), {f["name"] for f in result.flags if f["length"] == length}
    key = f"{name}_out" if name in ("speed", "change") else name
    for flag, _ in checks.flags(_SOUND | {key: measure}, None) if raised else ():
        return (f"{text} (raises {flag})", flag) if flag in raised else (f"{text} (part of a flagged fault)", None)
    return text, None


def check_table(results: Mapping[str, Result]) -> tuple[list[list[str]], dict[str, meanings.Meaning]]:
    """The rows below a header, and what each means."""
    cells: dict[str, dict[str, str]] = {}
    terms = {}
    for run, result in results.items():
        unexplained = dict.fromkeys(flag["name"] for flag in result.flags)
        for title, name, measure, length in _measures(result):
            cells.setdefault(title, {})[run], flag = _cell(result, name, measure, length)
            terms[title] = meanings.CHECKS[name]
            unexplained.pop(flag or "", None)
        for flag in unexplained:  # these go by the scores or the data, and have no measure of their own
            title = flag.replace("_", " ").capitalize()
            cells.setdefault(title, dict.fromkeys(results, "no"))[run] = f"yes (raises {flag})"
            terms[title] = meanings.Meaning(meanings.FLAGS.get(flag, ""), "“no” is right")
    body = [[title, *(own.get(run, "not made") for run in results)] for title, own in cells.items()]
    return [["", *results], *body, ["Flags", *map(flag_text, results.values())]], terms
