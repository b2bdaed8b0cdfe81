"""Bringing the scores.json of version 0.1 up to date, in memory."""

import re
from collections.abc import Iterator
from typing import Any

from stabletrain.data.recordings import recording_name
from stabletrain.metrics.intervals import estimate, floored

_SOUND_FROM = 16  # whole recordings, from which its bootstrap covers as it should


def _with_intervals(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "ci95" in value:
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _with_intervals(inner)


def _upgrade_similarity(record: Any) -> None:
    """Inverse prediction's finding had a form of its own."""
    if "cosines" in (old := record.get("inverse_similarity", {})):
        record["inverse_similarity"] = {
            "title": "Inverse embeddings",
            "text": "Cosines. If inverse prediction has worked, each action resembles the inverse of its opposite.",
            "rows": old["actions"],
            "columns": old["actions"],
            "x_label": "inverse embedding",
            "y_label": "ordinary embedding",
            "values": old["cosines"],
            "limits": [-1, 1],
        }


def _upgrade_intervals(record: Any) -> None:
    """They took too much to be independent, so they are made again from each loop's values.

    Those without such values are kept only if they were sound.
    """
    if not (loops := record.get("loops")) or "recording" in loops[0]:
        return
    for loop in loops:
        loop["recording"] = recording_name(re.sub(r"#\d+$", "", loop["episode"]))
    groups = [loop["recording"] for loop in loops]
    if not _SOUND_FROM <= len(set(groups)) == len({loop["episode"] for loop in loops}):
        for score in _with_intervals(record):
            score["ci95"] = None
    record["notes"] = [note for note in record["notes"] if "so intervals resample" not in note]
    headline = str(record["protocol"]["lengths"][0])
    for length, scores in [
        (headline, record["scores"]),
        *record["by_length"].items(),
        *record.get("paths", {}).items(),
    ]:
        for name, score in scores.items():
            parts = {f"{part}_{name.removeprefix('ws_')}": own for part, own in score.items() if isinstance(own, dict)}
            for key, own in ({name: score} | parts).items():
                if key in loops[0]["values"][length]:
                    values = [loop["values"][length][key] for loop in loops]
                    own["ci95"] = floored(estimate(values, groups), key)["ci95"]


def _upgrade_replay(record: Any) -> None:
    """It also scored regions of the picture. How it found them has no bearing on the scores that compare."""
    for key in ("window", "regions"):
        (record.get("protocol", {}).get("replay") or {}).pop(key, None)


def upgrade_scores(record: Any) -> None:
    _upgrade_replay(record)
    _upgrade_intervals(record)
    _upgrade_similarity(record)
