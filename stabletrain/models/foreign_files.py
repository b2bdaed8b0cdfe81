"""What other people's checkpoints hold: networks within a trainer's file, and things that are no world model."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from stabletrain.models.weights import unwrapped
from stabletrain.utils.errors import UserError

DEEPEST = 6  # of the dictionaries within each other that are searched
_ADAPTER = re.compile(r"[._](lora[._](linear_layer\.)?(A|B|down|up)|lokr_w1|hada_w1_a)\b")
_OF_WAN = re.compile(r"blocks[._]\d+[._]((self|cross)_attn[._][qkvo]|ffn[._])|(^|\.)blocks\.\d+\.attn[12]\.to_")
_JOIN_WAN = (
    "Join the two in Python, with the pipeline that it was trained on as BASE:",
    '  pipeline = diffusers.WanPipeline.from_pretrained("BASE", text_encoder=None, tokenizer=None)',
    "  pipeline.load_lora_weights({path!r})",
    "  pipeline.fuse_lora()",
    "  pipeline.unload_lora_weights()",
    '  pipeline.save_pretrained("JOINED")',
    "Then give model.checkpoint=JOINED, and model.autoencoder=BASE/vae, beside which the text encoder lies.",
)
_AS_AUTOENCODER = "Give it as model.autoencoder, and the transformer as the model"
# By the ends of names that only it has: what a file is, and the next step.
_KINDS = {
    ("patch_embed.proj.weight", "post_quant_conv.weight"): f"Oasis's autoencoder. {_AS_AUTOENCODER}",
    ("encoder.conv_in.weight", "post_quant_conv.weight"): (
        "an autoencoder. Name the transformer as the model, and the autoencoder's folder as model.autoencoder"
    ),
    ("encoder.conv1.weight", "decoder.head.0.gamma"): "Wan's autoencoder. Name the transformer as the model",
}


def flat_tensors(content: Any, depth: int = DEEPEST) -> dict[str, Tensor]:
    """The tensors in dictionaries within dictionaries, under dotted names."""
    found = {}
    for key, value in content.items() if isinstance(content, Mapping) and depth else ():
        if isinstance(value, Tensor):
            found[str(key)] = value
        elif isinstance(key, str):
            found |= {f"{key}.{name}": tensor for name, tensor in flat_tensors(value, depth - 1).items()}
    return found


def inner_network(content: Any, is_network: Callable[[Any], Any], path: Path) -> tuple[str, dict[str, Tensor]] | None:
    """The prefix and the state dict of the network in a trainer's file. Its weight average is preferred."""
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in unwrapped(flat_tensors(content)).items():
        for end in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            groups.setdefault(key[:end], {})[key[end:]] = tensor
    found: list[str] = []
    for prefix in sorted(groups):
        if not prefix.startswith(tuple(found)) and is_network(groups[prefix]):
            found.append(prefix)
    averaged = {prefix: len(re.findall(r"(?<![a-z])(ema|shadow|averaged?)", prefix.lower())) for prefix in found}
    best = [prefix for prefix in found if averaged[prefix] == max(averaged.values())]
    if any(not _same(groups[best[0]], groups[other]) for other in best[1:]):
        raise UserError(
            f"{path} holds {len(best)} different networks, under {' and '.join(name[:-1] for name in best)}. Save the "
            "state dict of the one that you want, with torch.save, and name that file."
        )
    return (best[0], groups[best[0]]) if best else None


def _same(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def require_no_adapters(names: Collection[str], path: Path) -> None:
    """`names` are those of the tensors in the file. Without its adapters, a network would be another model."""
    if not (adapters := list(filter(_ADAPTER.search, names))):
        return
    if any(".base_layer." in name for name in names):
        raise UserError(
            f"{path} holds a network with LoRA adapters that are not merged, and does not tell their scale. Save it "
            "again after peft's merge_and_unload(), and name that file."
        )
    if any(map(_OF_WAN.search, adapters)):
        steps = (line.format(path=str(path)) for line in _JOIN_WAN)
        raise UserError(f"{path} is a LoRA for Wan, and needs its base.", *steps)
    raise UserError(
        f"{path} is a LoRA, with adapters such as {adapters[0]}, and needs its base. Merge the two in the code that "
        "trained it, as peft's merge_and_unload() does, and name the result."
    )


def known_kind(names: Collection[str]) -> str | None:
    """What a file with these tensors is, if it is a known thing that draws no frames, and the next step."""
    if any(name.endswith(("diffusion_model.betas", "transition_model.betas")) for name in names) and not any(
        word in name for name in names for word in ("conv", "x_embedder", "patch")
    ):
        return (
            "a planning or time-series checkpoint of Diffusion Forcing, and draws no frames. Name a video checkpoint, "
            "such as dmlab.ckpt"
        )
    return next((kind for ends, kind in _KINDS.items() if set(ends) <= set(names)), None)
