"""Finding a checkpoint's settings: in its optimizer state, in our export's note, or in a file beside it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stabletrain.config.resolve import flatten
from stabletrain.config.yaml_files import MAX_DEPTH, MAX_VALUES, read_yaml
from stabletrain.errors import UserError
from stabletrain.inert_pickle import Inert


def _values(root: Inert, path: Path) -> dict[str, Any]:
    """The leaves of a pickled OmegaConf tree, by dotted key. Lists hold nothing that the tensors do not."""
    values: dict[str, Any] = {}
    pending = [("", root)]
    for _ in range(MAX_VALUES):
        if not pending:
            return values
        key, node = pending.pop()
        if isinstance(content := node.state.get("_content"), dict) and key.count(".") < MAX_DEPTH:
            pending += [(f"{key}.{name}", child) for name, child in content.items() if isinstance(child, Inert)]
        elif "_val" in node.state:
            values[key[1:]] = node.state["_val"]
    raise UserError(f"{path} holds a configuration of over {MAX_VALUES:,} values. Use an undamaged checkpoint.")


def _pickled(content: Mapping[str, Any], path: Path, stack: int) -> dict[str, Any]:
    """Upstream pickles Adam's betas as an OmegaConf list, and with it the whole configuration."""
    groups = (content.get("optimizer_states") or [{}])[0].get("param_groups") or [{}]
    if not isinstance(root := groups[0].get("betas"), Inert):
        return {}
    for _ in range(MAX_DEPTH):
        root = root.state.get("_parent") or root
    values, found = _values(root, path), {}
    for key, value in sorted(values.items(), key=lambda item: item[0].startswith("algorithm.")):
        for _ in range(MAX_DEPTH):
            if reference := isinstance(value, str) and re.fullmatch(r"\$\{([\w.]+)\}", value):
                value = values.get(reference[1])
        if key.startswith(("dataset.", "algorithm.")) and value is not None:
            found[key.rpartition(".")[2]] = value
    if isinstance(found.get("cum_snr_decay"), float):  # upstream has already raised it to this power
        found["cum_snr_decay"] = round(found["cum_snr_decay"] ** (1 / (stack * found.get("frame_skip", 1))), 12)
    return found


def recorded_settings(content: Mapping[str, Any], path: Path, stack: int) -> tuple[dict[str, Any], list[str]]:
    """Values under upstream's names, and where they came from."""
    sources = {"the checkpoint": _pickled(content, path, stack) | content.get("stabletrain", {})}
    for beside in (path.with_suffix(".json"), path.with_suffix(".yaml")):
        if beside.is_file():
            sources[beside.name] = {key.rpartition(".")[2]: v for key, v in flatten(read_yaml(beside)).items()}
    found = {key: value for values in sources.values() for key, value in values.items()}
    if found.get("action_alignment") not in (None, "into", "out_of"):
        raise UserError(f"{path}: action_alignment must be into or out_of. Correct it.")
    return found, [name for name, values in sources.items() if values]
