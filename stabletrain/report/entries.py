"""The rows of a comparison: runs, and pools of the runs that differ only in their seed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stabletrain.config.facts import is_incidental
from stabletrain.config.resolve import CONFIG, flatten
from stabletrain.evaluation.pooled import pool
from stabletrain.evaluation.record import Lineage
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.runs import result_lineage
from stabletrain.storage.run_folders import launch_settings
from stabletrain.utils.files import digest

_SEPARATORS = ",_-/. "
_WATCHING = ("eval.every", "eval.validation_episodes")  # they change a run's curve, and not its model or test scores


@dataclass
class Entry:
    name: str
    result: Result
    values: dict[str, Any]
    """The settings that set it apart from the others."""
    lineage: Lineage | None = None
    """Without one, it is never pooled."""

    @classmethod
    def read(cls, folder: Path, name: str, values: dict[str, Any] | None = None) -> "Entry":
        """`values` are a sweep's swept keys. Without them, the folder's own settings are read."""
        result = Result.read(folder)
        lineage = result_lineage(folder, result)
        if values is None:
            settings = flatten(launch_settings(folder)) if (folder / CONFIG).exists() else {}
            values = {key: value for key, value in settings.items() if not is_incidental(key) and key not in _WATCHING}
            values |= flatten(result.record["model"].get("methods", {}), "methods.")  # those in its weights too
            values |= {f"code of {part}": code for part, code in result.record.get("plug_ins", {}).items()}
        elif lineage:  # variants stay apart, even if they come to the same
            lineage["settings"] = digest([lineage["settings"], _but_seed(values)])
        return cls(name, result, values, lineage)


def _but_seed(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key != "seed"}


def _shared_name(runs: Sequence[Entry]) -> str:
    """`irp` for `irp-s0` and `irp-s1`: the words that all the names have in the same place."""
    words = zip(*(re.split(f"(?=[{re.escape(_SEPARATORS)}])", run.name) for run in runs), strict=False)
    return "".join(alike[0] for alike in words if len(set(alike)) == 1).strip(_SEPARATORS)


def pool_seeds(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """Each pool takes the place of its first run. The notes say what was pooled, and what was not."""
    alike: dict[str | int, list[tuple[int, Entry]]] = {}
    for number, entry in enumerate(entries):
        key, seed = (entry.lineage["settings"], entry.lineage["seed"]) if entry.lineage else (number, 0)
        alike.setdefault(key, []).append((seed, entry))
    pools, notes = [], []
    for runs in alike.values():
        if len(by_seed := dict(runs)) == len(runs) > 1:
            pools.append(by_seed)
        elif len(by_seed) > 1:
            listed = "; ".join(run.name for _, run in runs)
            notes.append(f"Not pooled, since a seed comes twice among them: {listed}. Name one run for each seed.")
    rows, uses = {entry.name: entry for entry in entries}, Counter(_shared_name(list(p.values())) for p in pools)
    for by_seed in pools:
        first, *others = members = list(by_seed.values())
        shared, names = _shared_name(members), [member.name for member in members]
        name = f"{shared if shared and uses[shared] == 1 else ' + '.join(names)} ({len(members)} seeds)"
        result = pool({seed: member.result for seed, member in by_seed.items()})
        rows[first.name] = Entry(name, result, _but_seed(first.values))
        for other in others:
            del rows[other.name]
        notes.append(f"{name} is the mean of {'; '.join(names)}.")
    if pools and (lone := [entry.name for entry in entries if rows.get(entry.name) is entry]):
        notes.append(f"No interval covers the training seed of these single runs: {'; '.join(lone)}.")
    return list(rows.values()), notes
