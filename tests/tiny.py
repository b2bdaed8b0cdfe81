"""A tiny model of each backbone."""

import torch
from support import FORCING, tiny_model

import stabletrain
from stabletrain.config.actions import ActionSpace
from stabletrain.config.methods import MethodSettings
from stabletrain.methods import set_methods

BACKBONES = ["diamond", "rnn", "main"]
# Those that every backbone takes. The baselines have tests of their own.
METHODS = ["coherence", "drift", "inverse_prediction", "long_context", "memory", "refinement", "reverse_augmentation"]


def tiny(backbone):
    """With DMLab's actions, at 8×8. Both Diffusion Forcing models draw two frames at a time."""
    torch.manual_seed(0)
    name = {"rnn": "rnn_b", "main": "main_b"}.get(backbone)
    model = stabletrain.load(FORCING / f"{name}.ckpt", sampler={"steps": 1}) if name else tiny_model()
    for key in model.reset_actions(ActionSpace.named("dmlab")):
        torch.nn.init.normal_(model.get_parameter(key), std=0.3)
    model.resize([8, 8])
    return model


def remembering(backbone):
    model = tiny(backbone)
    set_methods(model, MethodSettings(memory={"scene": False}))
    memory = model.extensions["memory"]
    memory.camera.steps[:2, 3] = torch.tensor([17.0, -17])
    for weight in memory.parameters():
        torch.nn.init.normal_(weight, std=0.02)
    return model
