"""Upstream's YAML configuration: where it lies, and what it says that the tensors cannot."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stabletrain.config.yaml_files import read_yaml
from stabletrain.errors import UserError

# Our name -> upstream's.
DENOISER_KEYS = {"sigma_data": "sigma_data", "sigma_offset": "sigma_offset_noise"}
SIGMA_KEYS = {name: name for name in ("loc", "scale", "sigma_min", "sigma_max")}
SAMPLER_KEYS = {"steps": "num_steps_denoising"} | {
    name: name for name in ("sigma_min", "sigma_max", "rho", "order", "s_churn", "s_tmin", "s_tmax", "s_noise")
}
CSGO_DENOISER_KEYS = DENOISER_KEYS | {"noise_context": "noise_previous_obs"}
CSGO_SAMPLER_KEYS = SAMPLER_KEYS | {"s_cond": "s_cond"}
_INFINITY = re.compile(r"""\$\{eval:\s*'float\("inf"\)'\}""")
_WEIGHT_FOLDERS = {"checkpoints", "agent_versions", "model", "models"}
_ABOVE_ZERO = {"sigma_data", "sigma_min", "sigma_max", "rho", "steps", "order", "factor"}


def sampler_key(variant: str, part: str) -> str:
    if variant == "atari":
        return "diffusion_sampler"
    return "diffusion_sampler_next_obs" if part == "denoiser" else "diffusion_sampler_upsampling"


@dataclass
class Provenance:
    config: Path | None
    from_preset: list[str] = field(default_factory=list)
    environment: str = ""

    def sentence(self, variant: str) -> str:
        if self.config is None:
            return f"No configuration beside the file: frame size, noise and sampler are the {variant} preset's."
        rest = f"; from the {variant} preset: {', '.join(self.from_preset)}" if self.from_preset else ""
        return f"Settings from {self.config}{rest}."


def find_run_config(weights: Path) -> Path | None:
    """`<name>.yaml` or `trainer.yaml` beside the file, or the `config` folder of its run or hub repository."""
    root = weights.absolute().parent
    candidates = [weights.with_suffix(".yaml"), root / "trainer.yaml"]
    while True:
        candidates += [root / "config/trainer.yaml", *sorted(root.glob("config/agent/*.yaml"))]
        if root.name not in _WEIGHT_FOLDERS:
            return next((path for path in candidates if path.is_file()), None)
        root = root.parent


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        tree = read_yaml(path)
        agent_only = isinstance(tree.get("denoiser"), dict) and "inner_model" in tree["denoiser"]
        self.tree = {"agent": tree} if agent_only else tree

    def get(self, key: str, hops: int = 8) -> Any:
        """The value, or None. References such as `${a.b}` are followed; `${eval:…}` is never evaluated."""
        node: Any = self.tree
        for part in key.split("."):
            node = node.get(part) if isinstance(node, dict) else None
            if isinstance(node, str) and hops and (reference := re.fullmatch(r"\$\{(\w[\w.]*)\}", node)):
                node = self.get(reference[1], hops - 1)
        if isinstance(node, str) and "${" in node:
            return math.inf if _INFINITY.fullmatch(node) else None
        return node

    def take(self, section: str, keys: dict[str, str], into: dict[str, Any], label: str) -> list[str]:
        """Copy the section's values, and name what it lacks."""
        lacking = []
        for ours, theirs in keys.items():
            value = self.get(f"{section}.{theirs}")
            if value is None:
                lacking.append(f"{label} {theirs}")
            elif ours == "s_tmax" and value == math.inf:
                into[ours] = None
            elif _fits(ours, value):
                into[ours] = value
            else:
                raise UserError(f"{self.path}: {section}.{theirs} cannot be {value!r}. Correct it.")
        return [label] if len(lacking) == len(keys) else lacking

    def check_network(self, part: str, network: dict[str, Any]) -> None:
        for name in ("cond_channels", "channels", "depths"):
            stated = self.get(f"agent.{part}.inner_model.{name}")
            if stated is not None and stated != network[name]:
                raise UserError(
                    f"{self.path} describes another network: its {part} has {name} {stated}, the checkpoint "
                    f"{network[name]}. Put the checkpoint beside its own configuration, or beside none."
                )


def _fits(name: str, value: Any) -> bool:
    if name == "noise_context":
        return isinstance(value, bool)
    if type(value) not in ((int,) if name in ("steps", "order", "factor") else (int, float)):
        return False
    if name == "order":
        return value in (1, 2)
    return math.isfinite(value) and (name == "loc" or (value > 0 if name in _ABOVE_ZERO else value >= 0))


def apply_run_config(weights: Path, arguments: dict[str, Any]) -> Provenance:
    """Replace the presets in `DiamondModel`'s `arguments` with what a configuration beside `weights` says."""
    found = Provenance(find_run_config(weights))
    if found.config is None:
        found.from_preset.append("frame size")
        return found
    reader, variant = _Reader(found.config), arguments["variant"]
    denoiser_keys = CSGO_DENOISER_KEYS if variant == "csgo" else DENOISER_KEYS
    sampler_keys = CSGO_SAMPLER_KEYS if variant == "csgo" else SAMPLER_KEYS
    for part, ours in (("denoiser", arguments["dynamics"]), ("upsampler", arguments.get("upsampling"))):
        if ours is None:
            continue
        reader.check_network(part, ours["network"])
        sampler = f"world_model_env.{sampler_key(variant, part)}"
        found.from_preset += [
            *reader.take(f"agent.{part}", denoiser_keys, ours["diffusion"], f"{part}'s σ values"),
            *reader.take(f"{part}.sigma_distribution", SIGMA_KEYS, ours["diffusion"], f"{part}'s training noise"),
            *reader.take(sampler, sampler_keys, ours["sampler"], f"{part}'s sampler"),
        ]
    upsampling = arguments.get("upsampling", {"factor": 1})
    lacking = reader.take("agent.upsampler", {"factor": "upsampling_factor"}, upsampling, "upsampling factor")
    found.from_preset += lacking if "upsampling" in arguments else []
    size = reader.get("env.train.size")  # the upsampled size, where the run has an upsampler
    sides = size if isinstance(size, list) else [size, size]
    if size is None:
        found.from_preset.append("frame size")
    elif len(sides) == 2 and all(type(side) is int and side >= upsampling["factor"] for side in sides):
        arguments["frame_size"] = [side // upsampling["factor"] for side in sides]
    else:
        raise UserError(f"{found.config}: env.train.size cannot be {size!r}. Correct it.")
    found.environment = str(reader.get("env.train.id") or "")
    return found
