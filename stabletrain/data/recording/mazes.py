"""A Doom maze for every seed: nine rooms joined by passages, as a WAD in the engine's text format, UDMF."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stabletrain.utils.randomness import generator

TILE = 32  # map units
PLOT, PLOTS = 9, 3  # tiles along the plot of land that holds a room, and plots along the maze
SHORTCUTS = 0.25  # the share of neighbouring rooms that are joined although another way leads there
WALLS = (
    *("BIGBRIK1", "CEIL4_2", "TLITE6_1", "CRATE2", "COMP01", "FLOOR1_6", "SILVER2", "SFALL2", "BIGDOOR2", "STARTAN2"),
    *("STARG1", "BROWNGRN", "GRAY5", "STONE2", "MARBLE1", "MARBFAC2", "WOOD5", "PANEL4", "PANBOOK", "BRICK6"),
    *("BRICK10", "BRICK11", "TEKGREN2", "COMPBLUE", "COMPTALL", "GSTONE1", "CEMENT9", "ICKWALL3", "STUCCO"),
    *("MODWALL1", "SPACEW2", "BSTONE1"),
)
FLATS = ("FLAT1_1", "FLAT5_1", "FLAT20", "FLOOR0_1", "FLOOR4_8", "FLAT14", "GRASS1", "DEM1_5")
PLAYER, ORNAMENTS = 1, (2028, 2035, 30, 32, 48, 43)  # a lamp, a barrel, two pillars, a column and a tree
ROCK = -1
HEADINGS = ((0, 1), (1, 0), (0, -1), (-1, 0))  # along a tile's west, north, east and south sides, with it on the right
Point = tuple[int, int]


@dataclass
class Sector:
    """A room or a passage."""

    walls: list[str]
    """A texture for each of `HEADINGS`."""
    height: int
    light: int
    floor: str


def _links(rng: np.random.Generator) -> Iterator[tuple[Point, Point]]:
    """A random spanning tree over the plots, and some shortcuts."""
    plots = [(i, j) for i in range(PLOTS) for j in range(PLOTS)]
    pairs = [(a, b) for a in plots for b in ((a[0] + 1, a[1]), (a[0], a[1] + 1)) if b in plots]
    group = {plot: plot for plot in plots}
    for a, b in (pairs[index] for index in rng.permutation(len(pairs))):
        if group[a] != group[b] or rng.random() < SHORTCUTS:
            yield a, b
            group = {plot: group[a] if own == group[b] else own for plot, own in group.items()}


class Maze:
    def __init__(self, seed: int, number: int) -> None:
        rng = self._rng = generator(seed, "maze", number)
        self.tiles = np.full((PLOTS * PLOT + 2,) * 2, ROCK)
        """By x and y, each tile's place in `sectors`."""
        self.sectors: list[Sector] = []
        self.things: list[tuple[int, int, int, int]] = []
        """x, y, the angle and the engine's type."""
        self.floor, self.ceiling = map(str, rng.choice(FLATS, 2) if rng.random() < 0.8 else FLATS[:1] * 2)
        rooms = {(i, j): self._add_room((i, j)) for i in range(PLOTS) for j in range(PLOTS)}
        passages = WALLS[0] if rng.random() < 0.3 else str(rng.choice(WALLS))
        for a, b in _links(rng):
            self._add_passage(rooms[a], rooms[b], int(a[0] == b[0]), passages)
        x, y = list(rooms.values())[rng.integers(len(rooms))].sum(axis=0) * TILE // 2
        self.things.append((int(x), int(y), int(rng.integers(360)), PLAYER))

    def _sector(self, walls: list[str], height: int, light: int) -> int:
        floor = str(self._rng.choice(FLATS)) if self._rng.random() < 0.2 else self.floor
        self.sectors.append(Sector(walls, int(height), int(light), floor))
        return len(self.sectors) - 1

    def _add_room(self, plot: Point) -> np.ndarray:
        """Gives its lowest corner and its highest, (2,2). Every room covers the middle of its plot."""
        rng = self._rng
        sides = rng.choice([5, 6, 7, 8], 2, p=[0.4, 0.25, 0.2, 0.15])
        low = 1 + np.array(plot) * PLOT + rng.integers((6 - sides).clip(0), (PLOT - 1 - sides).clip(max=3) + 1)
        high, walls = low + sides, [str(rng.choice(WALLS))] * 4
        if rng.random() < 0.35:
            walls[rng.integers(4)] = str(rng.choice(WALLS))
        height, light = rng.choice([128, 96, 160], p=[0.7, 0.1, 0.2]), rng.choice([192, 208, 224], p=[0.6, 0.2, 0.2])
        self.tiles[low[0] : high[0], low[1] : high[1]] = self._sector(walls, height, light)
        for corner in rng.permutation(4)[: rng.choice(3, p=[0.5, 0.35, 0.15])]:
            x, y = np.where([corner & 1, corner & 2], TILE * high - 24, TILE * low + 24)
            self.things.append((int(x), int(y), 0, int(rng.choice(ORNAMENTS))))
        return np.stack([low, high])

    def _add_passage(self, one: np.ndarray, other: np.ndarray, along: int, texture: str) -> None:
        """Two tiles wide, from one room to the next along that axis."""
        first, last = max(one[0, 1 - along], other[0, 1 - along]), min(one[1, 1 - along], other[1, 1 - along])
        across = self._rng.integers(first + 1, last - 2) if last - first > 3 else first
        sector = self._sector([texture] * 4, self._rng.choice([128, 96], p=[0.7, 0.3]), 192)
        (self.tiles.T if along else self.tiles)[one[1, along] : other[0, along], across : across + 2] = sector

    def borders(self) -> Iterator[tuple[Point, Point, int, int, int]]:
        """Straight runs between unlike tiles: start, end, the sectors on the right and on the left, and the heading."""
        starts = defaultdict(set)
        for x, y in np.argwhere(self.tiles != ROCK).tolist():
            for heading, (start, (dx, dy)) in enumerate(
                zip(((x, y), (x, y + 1), (x + 1, y + 1), (x + 1, y)), HEADINGS, strict=True)
            ):
                if (beyond := int(self.tiles[x - dy, y + dx])) < self.tiles[x, y]:
                    starts[int(self.tiles[x, y]), beyond, heading].add(start)
        for (right, left, heading), points in starts.items():
            dx, dy = HEADINGS[heading]
            for start in sorted(point for point in points if (point[0] - dx, point[1] - dy) not in points):
                end = start
                while end in points:
                    end = (end[0] + dx, end[1] + dy)
                yield start, end, right, left, heading


def _block(kind: str, **fields: object) -> str:
    spelt = {key: f'"{value}"' if isinstance(value, str) else str(value).lower() for key, value in fields.items()}
    return f"{kind} {{ {' '.join(f'{key} = {value};' for key, value in spelt.items())} }}\n"


def _blocks(maze: Maze) -> Iterator[str]:
    vertices: dict[Point, int] = {}
    side = 0
    for start, end, right, left, heading in maze.borders():
        ends = {"v1": vertices.setdefault(start, len(vertices)), "v2": vertices.setdefault(end, len(vertices))}
        if left == ROCK:
            yield _block("sidedef", sector=right, texturemiddle=maze.sectors[right].walls[heading])
            yield _block("linedef", **ends, sidefront=side, blocking=True)
        else:
            yield _block("sidedef", sector=right, texturetop=maze.sectors[right].walls[heading])
            yield _block("sidedef", sector=left, texturetop=maze.sectors[left].walls[(heading + 2) % 4])
            yield _block("linedef", **ends, sidefront=side, sideback=side + 1, twosided=True, dontpegtop=True)
        side += 1 if left == ROCK else 2
    for x, y in vertices:
        yield _block("vertex", x=float(x * TILE), y=float(y * TILE))
    for own in maze.sectors:
        textures = {"texturefloor": own.floor, "textureceiling": maze.ceiling}
        yield _block("sector", heightceiling=own.height, **textures, lightlevel=own.light)
    skills = {f"skill{n}": True for n in range(1, 6)}
    for x, y, angle, kind in maze.things:
        yield _block("thing", x=float(x), y=float(y), angle=angle, type=kind, single=True, **skills)


def wad(maze: Maze) -> bytes:
    """The engine builds the map's nodes when it loads it."""
    text = ('namespace = "zdoom";\n' + "".join(_blocks(maze))).encode()
    lumps = ((12, 0, b"MAP01"), (12, len(text), b"TEXTMAP"), (12 + len(text), 0, b"ENDMAP"))
    directory = b"".join(struct.pack("<ii8s", *lump) for lump in lumps)
    return struct.pack("<4sii", b"PWAD", len(lumps), 12 + len(text)) + text + directory
