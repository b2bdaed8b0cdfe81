"""Networks in other trainers' files and in other layouts, and files that are something else."""

import shutil
from pathlib import Path

import diffusers
import pytest
import torch
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from safetensors.torch import load_file, save_file
from support import FORCING, ROOT, VECTORS, same_weights
from tiny_wan import write_pipeline

import stabletrain
from stabletrain.loading import read_checkpoint
from stabletrain.utils.torch_files import read_torch_file

OASIS, NWM = ROOT / "tests/vectors/oasis", ROOT / "tests/vectors/nwm/tiny.pth.tar"
FILES = {
    "diamond": (VECTORS / "csgo-tiny.pt", None),
    "forcing": (FORCING / "main_b.ckpt", "state_dict"),
    "oasis": (OASIS / "dit.safetensors", None),
    "nwm": (NWM, "ema"),
}


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def loaded(reference):
    return read_checkpoint(str(reference)).model.state_dict()


@pytest.mark.parametrize("backbone", FILES)
def test_a_network_is_found_in_a_trainers_file_and_its_average_is_preferred(cli, backbone):
    file, key = FILES[backbone]
    content = read_torch_file(file, "")
    state = content[key] if key else content
    shutil.copy(FORCING / "main_b.json", "last.json")
    raw, vae = {name: 2 * tensor for name, tensor in state.items()}, load_file(OASIS / "vae.safetensors")
    for content in (
        {"state_dict": under("net._orig_mod.", state) | under("vae.", vae), "epoch": 3},
        {"state_dict": under("diffusion_model.model.", state) | {"diffusion_model.betas": torch.ones(3)}},
        {"state_dict": under("ema.online_model.", raw) | under("ema.ema_model.", state)},
        {"trainer": {"net": raw, "net_ema": under("module.", state) | {"n_averaged": torch.tensor(1)}}},
    ):
        torch.save(content, "last.ckpt")
        assert same_weights(loaded("last.ckpt"), loaded(file))


def test_a_folder_is_its_only_checkpoint_and_several_are_listed(cli):
    Path("folder").mkdir()
    shutil.copy(NWM, "folder/0100000.pth.tar")
    Path("folder/config.json").write_text('{"architecture": "CDiT"}')
    assert same_weights(loaded("folder"), loaded(NWM))
    Path("folder/config.json").unlink()
    shutil.copy(NWM, "folder/0200000.pth.tar")
    assert "0100000.pth.tar, 0200000.pth.tar. Name one" in cli("inspect", "folder", status=2).err


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["transformer.blocks.0.attn1.to_q.lora_A.weight"], "is a LoRA for Wan"),
        (["lora_unet_blocks_0_self_attn_q.lora_down.weight"], "is a LoRA for Wan"),
        (["base_model.model.blocks.0.ffn.0.lora_B.default.weight"], "is a LoRA for Wan"),
        (["unet.mid_block.transformer_blocks.0.attn1.to_q.lora.up.weight"], "is a LoRA, with"),
        (["diffusion_model.double_blocks.0.img_attn.qkv.lora_A.weight"], "is a LoRA, with"),
        (["blocks.0.to_q.base_layer.weight", "blocks.0.to_q.lora_A.weight"], "not merged"),
        (["diffusion_model.input_blocks.0.0.weight"], "is not a DIAMOND checkpoint, nor"),
        (["encoder.conv_in.weight", "post_quant_conv.weight"], "is an autoencoder"),
    ],
)
def test_a_file_is_called_only_what_it_is(cli, names, said):
    save_file({name: torch.ones(2, 2) for name in names}, "file.safetensors")
    assert said in cli("inspect", "file.safetensors", status=2).err


def test_a_wan_transformers_file_takes_its_heads_from_the_config_beside_it(cli):
    state = write_pipeline(Path("pipeline")).transformer.state_dict()
    Path("alone").mkdir()
    save_file(under("model.diffusion_model.", state), "alone/wan.safetensors")
    assert "Put the config.json" in cli("inspect", "alone/wan.safetensors", status=2).err
    shutil.copy("pipeline/transformer/config.json", "alone")
    model = stabletrain.load("alone/wan.safetensors", autoencoder="pipeline/vae")
    assert same_weights(model.transformer.state_dict(), state)
    assert model.encode(torch.zeros(1, 5, 3, 8, 8)).shape == (1, 2, 4, 2, 2)
    assert "holds a AutoencoderKLWan" in cli("inspect", "pipeline/vae", status=2).err


def test_a_lora_for_wan_is_joined_to_its_base_as_the_refusal_says(cli, reference):
    file = reference / "inputs/wan_lora_file/adapter_model.safetensors"
    said = cli("inspect", file, status=2).err
    assert "is a LoRA for Wan, and needs its base" in said
    base = write_pipeline(Path("BASE")).transformer.state_dict()
    exec(
        "\n".join(line.strip() for line in said.splitlines() if line.startswith("  pipeline")), {"diffusers": diffusers}
    )
    a, b = (load_file(file)[f"diffusion_model.blocks.0.self_attn.q.lora_{side}.weight"] for side in "AB")
    name = "blocks.0.attn1.to_q.weight"
    torch.testing.assert_close(loaded("JOINED")[f"transformer.{name}"], base[name] + b @ a)


def test_a_transformer_in_wans_own_layout(cli, reference):
    folder = reference / "inputs/wan_native_folder/Wan2.1-T2V-tiny"
    assert "17,880" in cli("inspect", folder).out
    expected = convert_wan_transformer_to_diffusers(load_file(folder / "diffusion_pytorch_model.safetensors"))
    transformer = stabletrain.load(folder).transformer
    assert same_weights(transformer.state_dict(), expected)
    assert transformer.config.num_attention_heads == 2


def test_a_pipeline_of_fp16_files(cli, reference):
    folder = reference / "inputs/wan_fp16_variant/pipeline"
    said = cli("inspect", folder).out
    assert "17,880" in said
    assert "shift of 5" in said
    assert stabletrain.load(folder).encode(torch.zeros(1, 1, 3, 16, 16)).isfinite().all()


def test_oasis_in_a_lightning_file(cli, reference):
    file = reference / "inputs/oasis_in_a_trainer_file/last.ckpt"
    assert "127,232" in cli("inspect", file).out
    assert same_weights(loaded(file), loaded(OASIS / "dit.safetensors"))


def test_a_folder_with_one_of_nwms_checkpoints(cli, reference):
    assert "64,870" in cli("inspect", reference / "inputs/nwm_folder/nwm").out
