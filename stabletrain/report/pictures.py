"""Frames as film strips, sprites and videos."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from einops import rearrange
from PIL import Image, ImageDraw

from stabletrain.report.lettering import font, spelt

STRIP_FRAMES = 9
TILE_WIDTH = 112  # at least; small frames are enlarged without smoothing
PANEL_WIDTH = 600  # at least, in a video of models side by side
_GAP, _LINE = 3, 20


def data_url(image: Image.Image, lossless: bool = True) -> str:
    kind, buffer = "png" if lossless else "jpeg", io.BytesIO()
    image.save(buffer, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def sprite_url(video: np.ndarray) -> str:
    """All frames, one below the other. Small frames stay exact, since every pixel of them shows."""
    image = Image.fromarray(rearrange(video, "t c h w -> (t h) w c"))
    return data_url(image, lossless=video.shape[3] <= 128 or image.height > 65_000)


def _enlarged(video: np.ndarray, factor: int) -> np.ndarray:
    return rearrange(video, "t c h w -> t h w c").repeat(factor, axis=1).repeat(factor, axis=2)


@dataclass
class Sheet:
    """Rows of frames (T,3,H,W) by their captions, and a footer for each column."""

    rows: Mapping[str, np.ndarray]
    footers: list[str]

    def urls(self) -> dict[str, list[str]]:
        """Each frame as a picture of its own, for a page."""
        return {caption: [sprite_url(frame[None]) for frame in frames] for caption, frames in self.rows.items()}

    def image(self) -> Image.Image:
        rows, footers = self.rows, self.footers
        height, width = next(iter(rows.values())).shape[2:]
        factor = -(-TILE_WIDTH // width)
        across, down = width * factor + _GAP, height * factor + _LINE
        image = Image.new("RGB", (max(map(len, rows.values())) * across - _GAP, len(rows) * down + _LINE), "white")
        draw = ImageDraw.Draw(image)
        for column, footer in enumerate(footers):
            draw.text((column * across, len(rows) * down + 3), footer, "dimgray", font(12))
        for row, (caption, frames) in enumerate(rows.items()):
            draw.text((0, row * down + 3), spelt(caption), "black", font(12))
            for column, frame in enumerate(_enlarged(frames, factor)):
                image.paste(Image.fromarray(frame), (column * across, row * down + _LINE))
        return image


def film_sheet(videos: Mapping[str, np.ndarray], turn: int | None = None) -> Sheet:
    """A captioned row for each loop: its real first frame, its last beside that, and then the way between them."""
    count = len(next(iter(videos.values())))
    turn = turn or count // 2
    legs = [np.linspace(first, last, STRIP_FRAMES // 2 + 1) for first, last in ((0, turn), (turn, count - 1))]
    times = np.unique(np.concatenate(legs).round().astype(int))
    times = np.r_[0, count - 1, times[1:-1]]
    names = {0: "a: real start", turn: "b: turn back", count - 1: "c: return"}
    return Sheet({name: video[times] for name, video in videos.items()}, [names.get(t, f"step {t}") for t in times])


def step_sheet(videos: Mapping[str, np.ndarray], steps: Sequence[int]) -> Sheet:
    """A captioned row for each video, whose frames are those of `steps`."""
    shown = np.unique(np.linspace(0, len(steps) - 1, STRIP_FRAMES).round().astype(int))
    footers = [f"step {steps[i]}" if steps[i] else "real" for i in shown]
    return Sheet({name: video[shown] for name, video in videos.items()}, footers)


def contact_sheet(videos: Mapping[str, np.ndarray]) -> Image.Image:
    """A captioned row for each episode."""
    return Sheet({name: video[:: -(-len(video) // STRIP_FRAMES)] for name, video in videos.items()}, []).image()


def side_by_side(frames: Mapping[str, np.ndarray], step: int) -> np.ndarray:
    """One picture (H,W,3) of captioned frames (3,H,W) of one shape, enlarged without smoothing to one size."""
    height, width = max(frame.shape[1:] for frame in frames.values())
    factor = 2 * -(-PANEL_WIDTH // (2 * width))  # H.264 needs even sides
    size, gap = (width * factor, height * factor), 2 * _GAP
    image = Image.new("RGB", (len(frames) * (size[0] + gap) - gap, size[1] + 2 * _LINE), "white")
    for column, (name, frame) in enumerate(frames.items()):
        panel = Image.new("RGB", (size[0], image.height), "white")
        panel.paste(Image.fromarray(frame.transpose(1, 2, 0)).resize(size, Image.Resampling.NEAREST), (0, 2 * _LINE))
        caption = f"{name}, {f'step {step}' if step else 'real frame'}"
        ImageDraw.Draw(panel).text((gap, 8), spelt(caption), "black", font(18))
        image.paste(panel, (column * (size[0] + gap), 0))
    return np.array(image)


def write_frames(pictures: Iterable[np.ndarray], path: Path) -> None:
    """An MP4 of RGB pictures (H,W,3) with even sides, one in memory at a time."""
    import av

    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=10)
        for number, picture in enumerate(pictures):
            if number == 0:
                stream.height, stream.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())


def write_video(video: np.ndarray, path: Path) -> None:
    factor = 2 * -(-TILE_WIDTH // video.shape[3])  # H.264 needs even sides
    write_frames((_enlarged(one[None], factor)[0] for one in video), path)
