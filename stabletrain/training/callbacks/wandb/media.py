"""The videos, tables and picture that go to W&B with a score. They wait on disk until W&B is known to have them."""

from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.evaluation.result import Result
from stabletrain.report.pictures import write_video
from stabletrain.report.plots import finding_figures
from stabletrain.utils.files import read_json, write_json

_CONTENTS = "contents.json"


def write_media(result: Result, folder: Path) -> None:
    """Videos are left as arrays, so that the run need not wait for their encoding."""
    folder.mkdir(parents=True, exist_ok=True)
    captions, pictures = {}, {}
    for number, frames in result.videos.items():
        np.save(folder / f"{number}.npy", frames)
        captions[f"{number}.mp4"] = f"loop {number}{', among the worst' if number in result.record['worst'] else ''}"
    columns = {name: result.values(name) for name in result.per_loop}
    loops = [
        [number, loop["episode"], loop["position"], *(values[number] for values in columns.values())]
        for number, loop in enumerate(result.record["loops"])
    ]
    flags = [[flag["name"], flag["length"], flag["reason"]] for flag in result.flags]
    tables = {
        "episodes": {"columns": ["loop", "episode", "position", *columns], "data": loops},
        "flags": {"columns": ["flag", "length", "reason"], "data": flags},
    }
    for number, (key, figure) in enumerate(finding_figures(result).items()):
        pictures[key] = f"finding-{number}.png"
        figure.savefig(folder / pictures[key])
    write_json(folder / _CONTENTS, {"videos": captions, "tables": tables, "pictures": pictures})


def read_media(folder: Path) -> dict[str, Any]:
    """What `write_media` left in `folder`, if anything, as W&B's objects under the names to log them by."""
    import wandb

    if not (folder / _CONTENTS).exists():
        return {}
    contents = read_json(folder / _CONTENTS)
    for raw in folder.glob("*.npy"):
        write_video(np.load(raw), raw.with_suffix(".mp4"))  # given an array, W&B would need moviepy
        raw.unlink()
    videos = [wandb.Video(str(folder / file), format="mp4", caption=text) for file, text in contents["videos"].items()]
    tables = {name: wandb.Table(**table) for name, table in contents["tables"].items()}
    pictures = {name: wandb.Image(str(folder / file)) for name, file in contents["pictures"].items()}
    return {"loops": videos, **tables, **pictures}
