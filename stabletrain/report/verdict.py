"""The answer that a report opens with. It claims a gain only where the paired interval and the checks support one."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from stabletrain.evaluation.paired import FEWEST_LOOPS, difference, is_decidable, lead
from stabletrain.evaluation.pooled import Pooled
from stabletrain.evaluation.protocols.loop.measuring import UNRELATED
from stabletrain.evaluation.protocols.recorded import STILLS
from stabletrain.evaluation.protocols.replay.measuring import TURNED
from stabletrain.evaluation.result import Result
from stabletrain.metrics.intervals import Score
from stabletrain.report.formatting import flag_text, label, listed, mean_text, not_made_sentence, score_text, unit_of

Tone = Literal["good", "unsure", "bad", "plain"]
_NO_MEMORY: Score = {"mean": 1.0, "ci95": [1.0, 1.0]}  # WS where a, b and c are equally far apart


@dataclass(frozen=True)
class Verdict:
    """`sentence` is the answer, and `evidence` the numbers behind it."""

    tone: Tone
    sentence: str
    evidence: str


class Change(StrEnum):
    """How one result stands to another on one score, in the words that tables use."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "no clear difference"
    TOO_FEW = "too few to tell"
    NO_INTERVAL = "no interval"
    FLAGGED = "flagged"
    UNCHECKED = "not checked"


def change(new: Result, old: Result, name: str) -> Change:
    """A flag can flatter a score. So a flagged `new` is never better, and nothing is worse than a flagged `old`."""
    if new.flags or "flag" in new.scores[name]:
        return Change.FLAGGED
    if name not in new.per_loop:
        return Change.NO_INTERVAL
    if not is_decidable(new, old, name):
        return Change.TOO_FEW
    if (ahead := lead(new, old, name)) > 0:
        return Change.BETTER if new.is_checked else Change.UNCHECKED
    if ahead < 0:
        return Change.FLAGGED if old.flags else Change.WORSE
    return Change.UNCLEAR


def change_text(new: Result, old: Result, name: str) -> str:
    """`new` less `old` with the paired interval, and the word for that."""
    return f"{score_text(difference(new, old, name), signed=True)} ({change(new, old, name)})"


def _doubt(new: Result, old: Result) -> str:
    """Why a better headline score may still be no gain, or nothing."""
    name = new.headlines[0]
    if worse := [label(other) for other in new.headlines[1:] if lead(new, old, other) < 0]:
        return f"it is worse by {listed(worse)}"
    if not new.is_replay and lead(new, old, name.replace("ws_", "discrepancy_", 1)) <= 0:
        return "its last frame is not clearly nearer to its first, and WS also falls when the picture changes more"
    return ""


def _bar(result: Result) -> tuple[str, Score] | None:
    """What to beat: no memory for a loop, and for a replay the best row that needs no network or simulator."""
    name, rows = result.headlines[0], result.references
    if not result.is_replay:
        return "having no memory", rows[UNRELATED].scores[name] if UNRELATED in rows else _NO_MEMORY
    bars = [(f"the reference “{row}”", rows[row].scores[name]) for row in (TURNED, *STILLS) if row in rows]
    return min(bars, key=lambda bar: bar[1]["mean"] or 0.0, default=None)


def _clears(result: Result) -> bool:
    """Reference rows keep no values by loop, so the two intervals must not even overlap."""
    bar, own = _bar(result), result.scores[result.headlines[0]]["ci95"]
    return bool(bar and own and (theirs := bar[1]["ci95"]) and own[1] < theirs[0])


def _beside_bar(result: Result) -> str:
    bar = _bar(result)
    return f"For scale, {bar[0]} scores {mean_text(bar[1])}." if bar else ""


def _score_name(result: Result) -> str:
    kind = "the error against the recording" if result.is_replay else "World Stability"
    return f"{label(result.headlines[0])} ({kind}; lower is better)"


def _flagged(result: Result) -> str:
    return f"is flagged for failing a check ({flag_text(result)})"


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _too_few(result: Result) -> str:
    if len(set(result.recordings)) == 1:
        return f"all the {unit_of(result)}s come from one recording"
    return f"it takes {FEWEST_LOOPS} {unit_of(result)}s with a score, from more than one recording"


def _checks(subject: str, result: Result) -> str:
    if result.flags or not result.is_checked or result.checks_not_made:
        return not_made_sentence(result)
    return f"{subject} passes every check for cheating and decay on these {unit_of(result)}s."


def _with_validation(verdict: Verdict, result: Result, subject: str = "it") -> Verdict:
    """The validation loops are as good a test of the model as any."""
    names = result.record.get("validation_flags", [])
    if {*names} <= {flag["name"] for flag in result.flags}:
        return verdict
    said = f"{verdict.sentence} On the validation {unit_of(result)}s {subject} is flagged ({listed(names)})."
    return Verdict("unsure" if verdict.tone == "good" else verdict.tone, said, verdict.evidence)


def _answer(before: Result, after: Result) -> tuple[Tone, str]:
    name = after.headlines[0]
    gain = "predicts recorded play more closely" if after.is_replay else "comes back closer to the view that it left"
    match change(after, before, name):
        case Change.FLAGGED if after.flags and lead(after, before, name) < 0:
            return "bad", f"Fine-tuning made the score worse, and the fine-tuned model {_flagged(after)}."
        case Change.FLAGGED if after.flags and before.is_checked and not before.flags:
            return "bad", f"No gain can be claimed: the model is worse in that it now {_flagged(after)}."
        case Change.FLAGGED if after.flags:
            return "bad", f"No gain can be claimed: the fine-tuned model {_flagged(after)}."
        case Change.FLAGGED if before.flags:
            return "unsure", "The score got worse, but from a flagged starting model's, so this run cannot be judged."
        case Change.FLAGGED:
            return "bad", f"No gain can be claimed: {label(name)} is flagged."
        case Change.TOO_FEW | Change.NO_INTERVAL:
            return "unsure", f"It is too early to say whether fine-tuning helped: {_too_few(after)}."
        case Change.UNCLEAR:
            return "unsure", "Fine-tuning made no clear difference: the change could be chance."
        case Change.WORSE:
            return "bad", "Fine-tuning made the score worse."
        case Change.UNCHECKED:
            return "unsure", "The score improved, but no check says whether the model earned it."
    if doubt := _doubt(after, before):
        return "unsure", f"The result is mixed: the model is better by {label(name)}, but {doubt}."
    if not after.is_replay and not _clears(after):
        return "unsure", "Fine-tuning improved the score, but it is still not clearly better than no memory."
    return "good", f"Fine-tuning helped: the model now {gain}."


def training_verdict(before: Result, after: Result) -> Verdict:
    """Did fine-tuning help? Both results are of the same loops or clips."""
    name, (tone, sentence) = after.headlines[0], _answer(before, after)
    gap = difference(after, before, name)
    evidence = (
        f"{_score_name(after)} went from {mean_text(before.scores[name])} to {mean_text(after.scores[name])}, a "
        f"change of {score_text(gap, signed=True)}{' (with its 95% interval)' if gap['ci95'] else ''}."
    )
    methods = [method.replace("_", " ") for method in after.record.get("model", {}).get("methods") or ()]
    trained = f"The fine-tune used {listed(methods)}." if methods else ""
    checks = _checks("The fine-tuned model", after)
    if after.is_checked and not after.flags and before.flags:
        checks += f" The starting model {_flagged(before)}, so some of the change may come from fixing that."
    return Verdict(tone, sentence, _sentences(trained, evidence, _beside_bar(after), checks))


def evaluation_verdict(name: str, result: Result) -> Verdict:
    """Is this one model any good? It is held against the reference rows."""
    score, bar = result.scores[result.headlines[0]], _bar(result)
    checks = _checks("The model", result)
    evidence = _sentences(f"{_score_name(result)} is {score_text(score)}.", _beside_bar(result), checks)
    if result.flags:
        return Verdict("bad", f"This score cannot be taken at face value: {name} {_flagged(result)}.", evidence)
    if score["n"] - score["undefined"] < FEWEST_LOOPS or not score["ci95"]:
        return Verdict("unsure", f"It is too early to judge {name}: {_too_few(result)}.", evidence)
    if not result.is_checked:
        return Verdict("unsure", f"No check says whether {name} earned its score.", evidence)
    if bar is None:
        return Verdict("unsure", f"There is no reference row to judge {name} against.", evidence)
    if result.is_replay:
        tone: Tone = "good" if _clears(result) else "unsure"
        how = "better" if tone == "good" else "not clearly better"
        return Verdict(tone, f"{name} is {how} at predicting recorded play than {bar[0]}.", evidence)
    if _clears(result):
        return Verdict("good", f"{name} comes back closer to its first view than a model with no memory.", evidence)
    return Verdict("unsure", f"{name} shows no clear sign of remembering the view that it left.", evidence)


def before_and_after(results: Mapping[str, Result]) -> tuple[Result, Result] | None:
    """The first two results, if they are those of a run's step 0 and of a later step."""
    before, after, *_ = [*results.values(), None, None]
    if before and after and before.record.get("step") == 0 and "step" in after.record:
        return (before, after) if before.record["protocol"] == after.record["protocol"] else None
    return None


def run_verdict(results: Mapping[str, Result]) -> Verdict | None:
    """Of a training run or of one evaluation. For any other set of results, None."""
    if pair := before_and_after(results):
        return _with_validation(training_verdict(*pair), pair[1])
    if not results:
        return Verdict("plain", "This run was not scored.", "The command stabletrain evaluate scores its model.")
    return evaluation_verdict(*next(iter(results.items()))) if len(results) == 1 else None


def ranked(results: Mapping[str, Result]) -> list[str]:
    """Names, best first by the headline score. Flagged results come after all the others."""

    def place(name: str) -> tuple[bool, bool, float]:
        mean = results[name].scores[results[name].headlines[0]]["mean"]
        return bool(results[name].flags), mean is None, mean or 0.0

    return sorted(results, key=place)


def comparison_verdict(results: Mapping[str, Result]) -> Verdict:
    """Which is best?"""
    top = ranked(results)[0]
    return _with_validation(_leader_verdict(results), results[top], top)


def _leader_verdict(results: Mapping[str, Result]) -> Verdict:
    """The leader must be ahead of every other unflagged run or, if there is none, of every run."""
    (top, *others), flagged = ranked(results), [name for name, result in results.items() if result.flags]
    best, name = results[top], results[top].headlines[0]
    if not others:
        return evaluation_verdict(top, best)
    if best.flags:
        evidence = " ".join(f"{run} {_flagged(result)}." for run, result in results.items())
        return Verdict("bad", "No run can be called best: every one is flagged.", evidence)
    rivals = [other for other in others if other not in flagged] or others
    changes = {other: change(best, results[other], name) for other in rivals}
    level = [other for other in rivals if changes[other] not in (Change.BETTER, Change.UNCHECKED)]
    rival, gap = (level or rivals)[0], difference(best, results[(level or rivals)[0]], name)
    evidence = _sentences(
        f"{_score_name(best)} is {mean_text(best.scores[name])} for {top} and "
        f"{mean_text(results[rival].scores[name])} for {rival}, a difference of {score_text(gap, signed=True)}.",
        _beside_bar(best),
        not_made_sentence(best),
        f"Flagged, and so never best: {listed(flagged)}." if flagged else "",
        "" if all(isinstance(results[run], Pooled) for run in (top, rival)) else "Other training seeds may differ.",
    )
    if Change.TOO_FEW in changes.values():
        return Verdict("unsure", f"It is too early to name a best run: {_too_few(best)}.", evidence)
    if level:
        return Verdict("unsure", f"There is no clear winner: {top} is not clearly ahead of {listed(level)}.", evidence)
    if not best.is_checked:
        return Verdict("unsure", f"{top} has the best score, but no check says whether it earned it.", evidence)
    for other in rivals:
        if doubt := _doubt(best, results[other]):
            return Verdict("unsure", f"{top} leads by {label(name)}, but beside {other} {doubt}.", evidence)
    if not best.is_replay and not _clears(best):
        return Verdict("unsure", f"{top} scores best, but not clearly better than no memory.", evidence)
    if rivals[0] in flagged:
        return Verdict("good", f"{top} is best: it has the best score, and is the only run without a flag.", evidence)
    field = "every other run without a flag" if flagged else "every other run"
    return Verdict("good", f"{top} is best: it is clearly ahead of {field}.", evidence)
