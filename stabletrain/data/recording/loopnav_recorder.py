"""TURN, ABA and ABCA loops in Doom, written as LoopNav's 2026 collector writes them, with the engine's masks."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.config.recording import Recording
from stabletrain.data.formats.loopnav.records import LARGEST_TURN
from stabletrain.data.formats.masks import Masks, write_masks
from stabletrain.data.recording.doom import Doom
from stabletrain.utils.files import replacing, write_json, write_text
from stabletrain.utils.randomness import generator

BLOCK = 12  # map units; Doom's rooms are small
STRIDE, MARGIN = 9, 30  # map units: about one step, and the room that a walk leaves
TURNS = ["60-90", "90-120", "120-150", "150-180"]
GROUPS = [*(("TURN", span) for span in TURNS), *((task, span) for task in ("ABA", "ABCA") for span in ("5", "15"))]
LOCATIONS = [1, 19, 2, 3, 17, 4, 20, 5, 6, 18, *range(7, 17)]  # a short recording has every split too


class Blocked(Exception):
    """This start has no room for the loop."""


class Tour:
    def __init__(self, doom: Doom, rng: np.random.Generator) -> None:
        doom.reset(int(rng.integers(2**31)))
        self.doom, self.rng, self.home = doom, rng, doom.pose[:2]
        self.frames: list[np.ndarray] = []
        self.masks: list[Masks] = []
        self.records: list[dict[str, Any]] = []
        self.labels: dict[str, Any] = {"goal": None}

    def step(self, turn: float = 0, forward: bool = False) -> None:
        doom, yaw = self.doom, self.doom.pose[3]
        if not (doom.stride(1) if forward else doom.turn(math.degrees(turn))):
            raise Blocked
        x, y, z = doom.pose[:3] / BLOCK
        pose = {"x": -y, "y": z, "z": -x, "yaw": math.radians(doom.pose[3]), "pitch": 0}
        buttons = dict.fromkeys(["back", "left", "right", "jump", "sprint", "sneak"], False)
        action = {"forward": forward, **buttons, "camera": [math.radians((doom.pose[3] - yaw + 180) % 360 - 180), 0]}
        record = {key: round(float(value), 3) for key, value in pose.items()} | {"action": action}
        self.records.append(record | {"frame_count": len(self.records) + 20} | self.labels)
        self.frames.append(doom.screen)
        self.masks.append(doom.masks())

    def turn(self, angle: float) -> None:
        for _ in range(count := math.ceil(abs(angle) / LARGEST_TURN)):
            self.step(angle / count)

    def _bearing(self, place: np.ndarray) -> tuple[float, float]:
        dx, dy = place - self.doom.pose[:2]
        return (math.degrees(math.atan2(dy, dx)) - self.doom.pose[3] + 180) % 360 - 180, math.hypot(dx, dy)

    def choose(self, span: int) -> np.ndarray:
        for _ in range(200):
            place = self.doom.pose[:2] + self.rng.uniform(-span, span, 2) * BLOCK
            bearing, distance = self._bearing(place)
            far = distance >= 0.8 * span * BLOCK and np.abs(place - self.home).max() > 3.5 * BLOCK
            if far and self.doom.room(bearing) > distance + MARGIN:
                return place
        raise Blocked

    def walk(self, place: np.ndarray, phase: str) -> None:
        kind = {"rangeSq": 1} if phase == "return" else {"y": round(self.doom.pose[2] / BLOCK)}
        self.labels = {
            "route_phase": phase,
            "goal": {"x": round(-place[1] / BLOCK), "z": round(-place[0] / BLOCK), **kind},
        }
        self.turn(math.radians(self._bearing(place)[0]))
        while (left := self._bearing(place)[1]) > STRIDE / 2 + 1:
            self.step(forward=True)
            if self._bearing(place)[1] >= left:
                raise Blocked

    def go(self, task: str, span: str) -> None:
        if task == "TURN":
            angle = math.radians(self.rng.uniform(*map(int, span.split("-")))) * self.rng.choice([-1, 1])
            self.labels |= {"return_point": False}
            self.turn(angle)
            self.step()
            self.records[-1]["return_point"] = True
            self.turn(-angle)
            for _ in range(3):
                self.step()
            return
        first = self.choose(int(span))
        self.labels["route_phase"] = "lookaround"
        self.turn(2 * math.pi)
        self.walk(first, "outbound")
        if task == "ABCA":
            self.walk(self.choose(int(span)), "middle")
        else:
            self.records[-1]["return_point"] = True
        self.walk(self.home, "return")


def _write_video(frames: list[np.ndarray], path: Path) -> None:
    import av

    with replacing(path) as partial, av.open(str(partial), "w", format="avi") as container:
        stream: Any = container.add_stream("mjpeg", rate=20, options={"qmin": "2", "qmax": "2"})
        (stream.height, stream.width), stream.pix_fmt = frames[0].shape[:2], "yuvj420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def clip_of(settings: Recording, number: int) -> tuple[str, str, int, str]:
    """The task, range, location and name that an episode has."""
    (task, span), location = GROUPS[number % len(GROUPS)], LOCATIONS[number // len(GROUPS) % len(LOCATIONS)]
    return task, span, location, f"{task}/doom_village_{location}/{span}/{settings.seed}-{number}"


def write_episode(doom: Doom, settings: Recording, number: int, folder: Path) -> None:
    (task, span, _, name), rng = clip_of(settings, number), generator(settings.seed, "loopnav", number)
    while not (folder / f"{name}.json").exists():
        tour = Tour(doom, rng)
        try:
            tour.go(task, span)
        except Blocked:
            continue
        _write_video(tour.frames, folder / f"{name}.avi")
        write_masks(folder / f"masks/{name}.npz", dict(enumerate(tour.masks)), "the Doom engine")
        write_json(folder / f"{name}.json", tour.records)


def write_splits(settings: Recording, folder: Path) -> None:
    clips = [clip_of(settings, number) for number in range(settings.episodes)]
    for stem, locations in (("train", range(1, 17)), ("val", (17, 18)), ("test", (19, 20))):
        rows = [f"{task},{span},doom,{name}.avi,{name}.json\n" for task, span, at, name in clips if at in locations]
        write_text(folder / f"{stem}.csv", "".join(["path_type,radius,biome,video_path,json_path\n", *rows]))
