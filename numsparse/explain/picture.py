"""Sparsity pictures, in time and memory that follow the entries and never the shape."""

import itertools

import numpy as np

from numsparse.explain import svg
from numsparse.explain.document import Figure
from numsparse.explain.style import BLUE, GREY
from numsparse.storage.packed import Packed, entries

_MOST_CELLS, _SHADES, _MOST_PICTURES = 64, 6, 3
_SIDE, _THINNEST, _LARGEST_CELL = 192, 24, 24
_LEAST_WIDTH = 190


def _binned(coordinates: np.ndarray, length: int) -> tuple[np.ndarray, int, int]:
    """The cell of each coordinate, the number of cells, and how many coordinates each spans."""
    span = max(-(-length // _MOST_CELLS), 1)
    return coordinates.astype(np.int64) // span, max(-(-length // span), 1), span


def _shaded(counts: np.ndarray) -> list[str]:
    """A path for each shade, in units of cells. Shades are rounded up, so that a lone entry stays visible."""
    shades = np.ceil(_SHADES * np.sqrt(counts / max(counts.max(), 1))).astype(int)
    strokes: dict[int, list[str]] = {}
    for y, row in enumerate(shades.tolist()):
        x = 0
        for shade, run in itertools.groupby(row):
            length = len(list(run))
            strokes.setdefault(shade, []).append(f"M{x} {y}.5h{length}")
            x += length
    return [f'<path d="{"".join(runs)}" opacity="{s / _SHADES}"/>' for s, runs in sorted(strokes.items()) if s]


def _picture(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], what: str) -> Figure:
    (row, down, tall), (column, across, wide) = _binned(rows, shape[0]), _binned(columns, shape[1])
    counts = np.bincount(row * across + column, minlength=down * across).reshape(down, across)
    scale = min(_SIDE / max(*shape, 1), _LARGEST_CELL)
    height, width = (max(round(side * scale), _THINNEST) for side in shape)
    left = max(_LEAST_WIDTH - width, 0) // 2 + 1
    caption = what + ("" if tall == wide == 1 else f", in cells of {tall:,}x{wide:,}")
    stretch = f"translate({left} 3) scale({width / across:.4f} {height / down:.4f})"
    cells = f'<g transform="{stretch}" stroke="{BLUE}" shape-rendering="crispEdges">{"".join(_shaded(counts))}</g>'
    frame = svg.box(left - 0.5, 2.5, width + 1, height + 1, GREY, radius=0, tint=0)
    return Figure(caption, svg.drawing(width + 2 * left, height + 6, caption, (frame, cells)))


def sparsity_figures(tensor: Packed) -> list[Figure]:
    """Where the entries lie. A tensor of more than two axes is seen along its first few pairs of axes."""
    shape = tensor.shape
    if not shape:
        return []
    coordinates, _ = entries(tensor)
    what = "Non-zeros" if tensor.format.is_dense else "Stored entries"
    if len(shape) == 1:
        return [_picture(np.zeros_like(coordinates[0]), coordinates[0], (1, shape[0]), what)]
    pairs = itertools.islice(itertools.combinations(range(len(shape)), 2), _MOST_PICTURES)
    captions = {(a, b): what + f" by axes {a} and {b}" * (len(shape) > 2) for a, b in pairs}
    return [_picture(coordinates[a], coordinates[b], (shape[a], shape[b]), text) for (a, b), text in captions.items()]
