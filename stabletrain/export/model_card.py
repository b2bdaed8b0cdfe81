"""The model card of an export: its base, data, scores and licence. It names no local path, since it may be shared."""

import json
import re
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel, ValidationError

from stabletrain import __version__
from stabletrain.config.resolve import CONFIG, flatten, read_recipe
from stabletrain.config.yaml_files import dump_yaml
from stabletrain.evaluation.result import SCORES, Result
from stabletrain.evaluation.runs import run_of
from stabletrain.models.base import WorldModel
from stabletrain.models.licences import CARD, card_beside, card_header
from stabletrain.report.tables import markdown_table, markdown_text
from stabletrain.report.text import flag_lines, protocol_sentence, score_rows
from stabletrain.storage.run_folders import read_marker
from stabletrain.utils.files import digest
from stabletrain.utils.hub import SCHEME, hub_repository
from stabletrain.utils.resources import BUNDLED_MODELS, bundled_model
from stabletrain.utils.torch_files import tensors_sha256

UNKNOWN = "Unknown"
_DOOM = "Doom, recorded by stabletrain with ViZDoom"
_FREEDOOM = "Its frames show the artwork of Freedoom (BSD 3-Clause)."
_TRAINING_KEYS = ("seed", "train.steps", "train.batch_size", "train.optimizer", "train.lr")


class Facts(BaseModel):
    """What is known of one set of weights, as plain text. The card's header keeps it for an export of the export."""

    fingerprint: str = ""
    """Of the exported model. A card that has another is about another model."""
    base: str = UNKNOWN
    base_repository: str | None = None
    data: str = UNKNOWN
    training: str = UNKNOWN
    licence: str | None = None
    """As the Hub spells it, such as `mit`."""
    protocol: str = "Unknown: no scores of these weights were found. `stabletrain evaluate` measures them."
    scores: list[list[str]] = []
    remarks: list[str] = []
    """The flags and notes of the scores."""


def _source(reference: str, kind: str, fingerprint: str | None) -> str:
    """A hub reference in full. Of a local path, only the last name."""
    if hub_repository(reference):
        return f"{SCHEME}{reference.removeprefix(SCHEME)}."
    known = f", with the fingerprint {fingerprint}" if fingerprint else ""
    return f"A local {kind} called {PurePath(reference).name}{known}."


def _base(settings: dict[str, Any], fingerprint: str | None) -> str:
    if not (reference := settings.get("model.checkpoint")):
        return "None: it was trained from random weights."
    if (name := reference.removeprefix("checkpoints/")) in BUNDLED_MODELS:
        return f"{name}, which comes with stabletrain under the MIT licence."
    return _source(reference, "checkpoint", fingerprint)


def _data(settings: dict[str, Any], fingerprint: str | None) -> str:
    if reference := settings.get("data.path"):
        return _source(reference, "dataset", fingerprint)
    keys = [f"data.record.{key}" for key in ("map", "episodes", "length", "seed")]
    return f"{_DOOM} ({_listed(settings, keys)}). {_FREEDOOM}"


def _listed(settings: dict[str, Any], keys: list[str]) -> str:
    return ", ".join(f"{key}={settings[key]}" for key in keys if key in settings)


def _result_of(run: Path, reference: str, sha256: str) -> Result | None:
    """The run's test scores of these very weights. Scores from before weights were hashed are those of `model/`."""
    is_last = Path(reference).expanduser().absolute() in (run.absolute(), run.absolute() / "model")
    for path in [*run.glob(SCORES), *sorted(run.glob(f"evaluations/test-*/{SCORES}"), reverse=True)]:
        result = Result.read(path.parent)
        scored = result.record["model"].get("weights_sha256")
        if scored == sha256 or (scored is None and is_last and path.parent == run):
            return result
    return None


def _add_scores(facts: Facts, result: Result) -> None:
    """Flags and notes lose their examples, which are names of episodes. Notes that name a file are left out."""
    results = {f"Step {result.record['step']}" if "step" in result.record else "This model": result}
    lines = [re.sub(r", such as\b.*", ".", line) for line in (*flag_lines(results), *result.notes)]
    facts.protocol, facts.scores = protocol_sentence(result), score_rows(results)
    facts.remarks = [line for line in lines if line.startswith("FLAG") or not re.search(r"[/\\]", line)]
    if len(facts.remarks) < len(lines):
        facts.remarks.append(f"The run's {SCORES} also has notes that name local files.")


def _run_facts(run: Path, reference: str, sha256: str) -> Facts:
    settings, fingerprints = flatten(read_recipe(run / CONFIG)), (read_marker(run) or {}).get("fingerprints", {})
    methods = {key.split(".")[1] for key, value in settings.items() if key.startswith("methods.") and value}
    facts = Facts(
        base=_base(settings, fingerprints.get("model")),
        base_repository=hub_repository(settings.get("model.checkpoint") or ""),
        data=_data(settings, fingerprints.get("data")),
        training=f"From a run with {_listed(settings, list(_TRAINING_KEYS))}. "
        f"Methods in its recipe: {', '.join(sorted(methods)) or 'none'}.",
    )
    if result := _result_of(run, reference, sha256):
        _add_scores(facts, result)
    return facts


def _fingerprint(model: WorldModel) -> str:
    """Scores depend on the weights and on how they are sampled."""
    return digest([tensors_sha256(model.state_dict()), model.describe()])


def _earlier_facts(path: Path, model: WorldModel) -> Facts | None:
    """Those in the card of an earlier export, if it is still about this model."""
    header = card_header(path / CARD if path.is_dir() else card_beside(path))
    try:
        facts = Facts.model_validate_json(header.get("stabletrain", ""))
    except ValidationError:  # someone else's card; the new one then says "unknown"
        return None
    return facts if facts.fingerprint == _fingerprint(model) else None


def gather_facts(reference: str, model: WorldModel) -> Facts:
    """About `model`, just as it was loaded from `reference`."""
    if bundled := bundled_model(reference):
        base = f"It is {bundled.name}, which comes with stabletrain."
        return Facts(base=base, data=f"{_DOOM}. {_FREEDOOM}")
    if earlier := _earlier_facts(Path(reference).expanduser(), model):
        return earlier
    if run := run_of(reference):
        return _run_facts(run, reference, tensors_sha256(model.state_dict()))
    return Facts(base=f"{UNKNOWN}. It was exported from: {_source(reference, 'checkpoint', None)}")


def card_text(facts: Facts, model: WorldModel, format: str, caveats: list[str]) -> str:
    """Markdown with the Hub's YAML header. `model` is as it is exported, and `caveats` qualify its scores."""
    description, kept = model.describe(), facts.model_dump(exclude={"licence"}) | {"fingerprint": _fingerprint(model)}
    header = {
        "license": facts.licence or UNKNOWN.lower(),
        **({"base_model": facts.base_repository} if facts.base_repository else {}),
        "tags": ["stabletrain", "world-model", "diffusion"],
        # As JSON, which has no line breaks or markup, so that no user's text can end the header.
        "stabletrain": json.dumps(kept).replace("<", r"\u003c"),
    }
    methods = ", ".join(description["methods"]) or "none"
    licence = facts.licence or f"{UNKNOWN}: none was given"
    sections = {
        "Model": f"Backbone: {description['backbone']}. Context: {description['context_length']} frames. Methods "
        f"used when sampling: {methods}. Exported by stabletrain {__version__} in the {format} format.",
        "Base": facts.base,
        "Data": facts.data,
        "Training": facts.training,
        "Licence": f"{licence}. The terms of its base and of its data apply too.",
        "Scores": facts.protocol,
    }
    parts = [
        f"---\n{dump_yaml(header)}---",
        "# A diffusion world model",
        "It draws the next frame from earlier frames and actions. `stabletrain.load` opens it. World Stability (WS) "
        "measures whether a view is the same when the model returns to it. A flag is a failed check, and a flagged "
        "score should not be quoted without it.",
        *(f"## {title}\n\n{markdown_text(text)}" for title, text in sections.items()),
        *([markdown_table(facts.scores, set(), all_text=True).rstrip()] if facts.scores else []),
        "\n".join(f"- {markdown_text(line)}" for line in (*facts.remarks, *caveats)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
