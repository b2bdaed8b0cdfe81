"""Carrying a frame's depth into another view."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stabletrain.geometry.projection import carry
from stabletrain.utils.devices import constant, kept_per_device, send

FRONT = 4  # a point counts by this power of its inverse depth, so that of two in one cell the nearer decides


def _pyramid(height: int, width: int) -> list[tuple[int, int]]:
    """The sizes of grids that halve down to one cell. The first has powers of two, and holds a grid of this size."""
    rows, columns = (height - 1).bit_length(), (width - 1).bit_length()
    return [(2 ** max(0, rows - level), 2 ** max(0, columns - level)) for level in range(max(rows, columns) + 1)]


@kept_per_device
def _cells_above(height: int, width: int, device: torch.device) -> Tensor:
    """(H,W,levels): for each cell, itself and those that it lies in, numbered through the whole pyramid."""
    (row, column), first, cells = np.indices((height, width)), 0, []
    for level, (rows, columns) in enumerate(_pyramid(height, width)):
        cells.append(first + (row >> level) * columns + (column >> level))
        first += rows * columns
    return send(torch.from_numpy(np.stack(cells, axis=-1)), device)


def _filled_means(sums: Tensor, height: int, width: int) -> Tensor:
    """(N,1,H,W), from each cell's weight and weighted sum (N,2,·). An empty one takes the nearest mean above it."""
    levels, sizes = [sums / sums[:, :1]], _pyramid(height, width)  # 1 and the mean, or NaN where a cell is empty
    for (rows, columns), (fewer_rows, fewer_columns) in pairwise(sizes):
        blocks = (fewer_rows, rows // fewer_rows, fewer_columns, columns // fewer_columns)
        sums = levels[-1].unflatten(2, blocks).nansum(dim=(3, 5)).flatten(2)
        levels.append(sums / sums[:, :1])
    cells, above = torch.cat(levels, dim=2).nan_to_num_(), _cells_above(height, width, sums.device)
    is_filled, means = cells.gather(2, above.view(-1).expand(len(cells), 2, -1)).unflatten(2, above.shape).chunk(2, 1)
    return means.gather(4, is_filled.argmax(dim=4, keepdim=True))[..., 0]


def splat(transfer: Tensor, inverse_depth: Tensor, weight: Tensor) -> Tensor:
    """The inverse depth (N,1,h,w) that each frame's surface has in another view. Gaps are filled from nearby."""
    carried, size = carry(transfer, inverse_depth), inverse_depth.shape[2:]
    height, width = (max(1, side // 2) for side in size)
    half, first, last = constant(((width / 2, height / 2), (0, 0), (width - 1, height - 1)), weight.device)[..., None]
    column, row = half.addcmul(carried.places.flatten(2), half).clamp_(first, last).long().chunk(2, dim=1)
    weight = weight * carried.inside() * carried.inverse_depth.clamp(max=30) ** FRONT
    (rows, columns), points = _pyramid(height, width)[0], (weight * carried.pixels[:, 2:]).flatten(2)
    empty = constant(0, weight.device).expand(len(points), 2, rows * columns)
    sums = empty.scatter_add(2, column.add(row, alpha=columns).expand_as(points), points)
    return F.interpolate(_filled_means(sums, height, width), size, mode="bilinear").clamp(min=1e-2)
