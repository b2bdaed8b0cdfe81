"""Small models, data and readers that several test files share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
import torch
from forking import Forked
from safetensors.torch import load_file

from stabletrain.config.actions import ActionSpace
from stabletrain.config.model import Architecture
from stabletrain.data.store import Episode, EpisodeStore, Source, write_store
from stabletrain.models.diamond.checkpoint import new_model

ROOT = Path(__file__).parent.parent
VECTORS = ROOT / "tests/vectors/diamond"
FORCING = ROOT / "tests/vectors/diffusion-forcing"
SIZE = (12, 16)
CSGO = ActionSpace.named("csgo")
LEFT, RIGHT, SHOOT = (CSGO.vector([name]) for name in ("mouse_x_-60", "mouse_x_+60", "left_click"))
COMMAND = [sys.executable, "-m", "stabletrain"]


def tiny_model(seed=0):
    """A new network has zeros that hide its inputs, so every weight is disturbed."""
    model = new_model(Architecture(cond_channels=16, channels=[8, 8]), None, seed)
    model.register_to_config(frame_size=list(SIZE))
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=random)
    return model.eval()


def store_of(folder, episodes):
    folder.mkdir(parents=True)
    write_store(folder, Source("test", "test", {e.name: lambda e=e: e for e in episodes}), "Writing")
    return EpisodeStore(folder)


def sliding_episode(number, length=24):
    rng = np.random.default_rng(number)
    wall = rng.integers(256, size=(3, SIZE[0] // 4, 8), dtype=np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    moves = rng.choice([-1, 1], size=length // 3).repeat(3)[: length - 1]
    frames = np.stack([np.roll(wall, -x, axis=2)[..., : SIZE[1]] for x in [0, *moves.cumsum()]])
    return Episode(f"episode-{number}", frames, np.stack([LEFT if move < 0 else RIGHT for move in moves]))


def make_store(folder, count=20):
    return store_of(folder, [sliding_episode(number) for number in range(count)])


def write_hdf5(path, frames, actions):
    """`frames` are (T,3,H,W) RGB; the format stores (H,W,3) BGR."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for index, (frame, action) in enumerate(zip(frames, actions, strict=True)):
            file[f"frame_{index}_x"] = frame.transpose(1, 2, 0)[..., ::-1]
            file[f"frame_{index}_y"] = action.astype(np.float64)


def write_diamond_episode(path, frames, actions, info=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"obs": torch.as_tensor(frames), "act": torch.as_tensor(actions), "info": info or {}}, path)


def random_frames(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def weights(run):
    return load_file(Path(run) / "model/diffusion_pytorch_model.safetensors")


def same_weights(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def scores(run):
    return json.loads((Path(run) / "scores.json").read_text())


def rows(run, kind):
    lines = (Path(run) / "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if row["kind"] == kind]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def launch(*words, prefix=COMMAND, **options):
    """Start a command in a process of its own, which is cheap: see forking.py. `options` are `Popen`'s."""
    command = [*prefix, *map(str, words)]
    environment = dict(options.pop("env", None) or os.environ)
    environment.pop("WANDB_SERVICE", None)  # or it would share the W&B process of this one, which outlives it
    return Forked(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def started_by(process):
    """The ranks or the sweep point that a launched command has started. Its idle spare has a group of its own."""
    group = os.getpgid(process.pid)
    return [child for child in psutil.Process(process.pid).children() if os.getpgid(child.pid) == group]


def finish(process, status=0):
    """Wait for a launched command and for all that it started, which share its pipe."""
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert status is None or process.returncode == status, output
    return output


def wait_for(condition, process, pause=0.005):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, finish(process, None)
        assert time.monotonic() < deadline, finish(process, None)
        time.sleep(pause)


def write_teco(folder, splits=("train", "test"), count=3, length=30):
    """DMLab's layout. A left turn moves the picture to the right."""
    for number in range(2 * count):
        rng = np.random.default_rng(number)
        wall, actions = rng.integers(256, size=(4, 12, 3), dtype=np.uint8), rng.integers(3, size=length // 3).repeat(3)
        places = np.cumsum([0, *np.array([1, -1, 0])[actions[:-1]]])
        video = np.stack([np.roll(wall.repeat(2, 0).repeat(2, 1), x, axis=1)[:, :8] for x in places])
        (shard := folder / splits[number % 2] / str(number // 2)).mkdir(parents=True)
        np.savez(shard / "0.npz", video=video, actions=actions)


def write_mp4(path, frames):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", rate=20, options={"crf": "8", "preset": "ultrafast"})
        stream.height, stream.width = frames.shape[2:]
        for frame in frames.astype(np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.transpose(1, 2, 0).copy(), format="rgb24")))
        container.mux(stream.encode())
