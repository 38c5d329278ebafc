"""Drawings of a stage's iteration graph and of its loops' merge lattices."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from numsparse.explain import svg
from numsparse.explain.document import Figure
from numsparse.explain.style import BLUE, GREY, ORANGE
from numsparse.explain.wording import Labels, counted, index_label, written
from numsparse.notation.expr import Operand, accesses, distinct
from numsparse.plan.lattice import Point, TooManyCasesError
from numsparse.plan.nests import Transposed
from numsparse.plan.plan import Stage
from numsparse.plan.search.graph import edges_of
from numsparse.plan.sites import Site

_MOST_POINTS = 15  # the union of four operands
_LEAST_WIDTH = 200
_NODE, _ARC = 28, 30
_POINT_HEIGHT, _RANK_HEIGHT, _LINE_BUDGET = 38, 68, 126


def _edges(stage: Stage, loops: Sequence[str]) -> dict[tuple[str, str], list[Operand]]:
    """The tensors that put one loop above another, as they are stored before any transpose."""
    found: dict[tuple[str, str], list[Operand]] = {}
    for read in (*accesses(stage.body), written(stage.target)):
        producer = read.tensor.producer
        original = replace(read, tensor=producer.of) if isinstance(producer, Transposed) else read
        for edge in edges_of(original):
            outer, inner = index_label(edge.outer), index_label(edge.inner)
            if outer != inner and outer in loops and inner in loops:
                found.setdefault((outer, inner), []).append(original.tensor)
    return found


def iteration_figure(stage: Stage, labels: Labels) -> Figure:
    """The loops from outermost to innermost. Edges that the order follows arch above them, and the others below."""
    loops = distinct(map(index_label, (*stage.order, *(loop.index for loop in stage.all_loops()))))
    edges = _edges(stage, loops)
    spans = {pair: loops.index(pair[1]) - loops.index(pair[0]) for pair in edges}
    above, below = (max((sign * span for span in spans.values() if sign * span > 0), default=0) for sign in (1, -1))
    node_width = max(_NODE, max(map(len, loops)) * svg.CHARACTER + 14)
    step = node_width + 92
    width = max(_LEAST_WIDTH + 40, step * (len(loops) - 1) + node_width + 8)
    across = {name: width / 2 + step * (n - (len(loops) - 1) / 2) for n, name in enumerate(loops)}
    middle = _ARC * above + _NODE / 2 + 4
    shapes, lines = [], []
    for (outer, inner), tensors in edges.items():
        span, names = spans[outer, inner], ", ".join(distinct(map(labels.tensor, tensors)))
        side, dense = (-1 if span > 0 else 1), all(tensor.format.is_dense for tensor in tensors)
        rim, centre, rise = middle + side * _NODE / 2, (across[outer] + across[inner]) / 2, -span * _ARC
        colour = GREY if dense else BLUE if span > 0 else ORANGE
        ends = (across[outer] - 5 * side, rim), (across[inner] + 5 * side, rim)
        shapes += [svg.arrow(*ends, (centre, rim + 2 * rise), colour, dashed=dense)]
        shapes += [svg.label(centre, rim + rise - 12 * side, svg.shortened(names, 12 * abs(span)))]
        lines.append(f"{outer} -> {inner}: {names}" + (" (against the order)" if span < 0 else ""))
    for name, x in across.items():
        colour = BLUE if name in map(index_label, stage.axes) else GREY
        shapes += [svg.box(x - node_width / 2, middle - _NODE / 2, node_width, _NODE, colour, radius=_NODE / 2)]
        shapes += [svg.label(x, middle, name, bold=True)]
    height = middle + _NODE / 2 + _ARC * below + 4
    caption = "Iteration graph, outermost loop first" + ("; the lower edges run against the order" if below else "")
    return Figure(caption, svg.drawing(width, height, caption, shapes), lines)


def _covering(points: Sequence[Point]) -> list[tuple[int, int]]:
    """The pairs of points where the second has fewer iterators, and no point lies between."""
    sets = [frozenset(point.streams) for point in points]
    pairs = (pair for pair in itertools.combinations(range(len(sets)), 2) if sets[pair[1]] < sets[pair[0]])
    return [(upper, lower) for upper, lower in pairs if not any(sets[lower] < own < sets[upper] for own in sets)]


def _hasse_diagram(points: Sequence[Point], texts: Sequence[tuple[str, str]], description: str) -> str:
    arrows, depths = _covering(points), [0] * len(points)
    for upper, lower in arrows:
        depths[lower] = max(depths[lower], depths[upper] + 1)
    ranks = [[n for n, own in enumerate(depths) if own == depth] for depth in range(max(depths, default=0) + 1)]
    widths, shown, tops = {}, {}, {}
    for rank in ranks:
        for n in rank:
            shown[n] = [svg.shortened(text, max(min(_LINE_BUDGET // len(rank) - 4, 56), 12)) for text in texts[n]]
            widths[n] = max(map(len, shown[n])) * svg.CHARACTER + 16
    rank_widths = [sum(widths[n] + 10 for n in rank) for rank in ranks]
    width = max(_LEAST_WIDTH, *rank_widths)
    for depth, rank in enumerate(ranks):
        left = (width - rank_widths[depth]) / 2 + 5
        for n in rank:
            tops[n] = (left + widths[n] / 2, 2 + depth * _RANK_HEIGHT)
            left += widths[n] + 10
    shapes = []
    for upper, lower in arrows:
        (x, y), (to_x, to_y) = tops[upper], tops[lower]
        lean = max(-16, min(16, (to_x - x) / 6))
        shapes.append(svg.arrow((x + lean, y + _POINT_HEIGHT), (to_x - lean, to_y)))
    for n, (x, y) in tops.items():
        shapes.append(svg.box(x - widths[n] / 2, y, widths[n], _POINT_HEIGHT, BLUE if points[n].streams else GREY))
        shapes += [svg.label(x, y + 11, shown[n][0], bold=True), svg.label(x, y + 27, shown[n][1])]
    return svg.drawing(width, (len(ranks) - 1) * _RANK_HEIGHT + _POINT_HEIGHT + 4, description, shapes)


def lattice_figure(site: Site, labels: Labels) -> Figure:
    """One box for each case: the iterators that have an entry, over what is computed then."""
    loop, name = site.loop, index_label(site.loop.index)
    guarded = "; run as a guarded merge, one body with a flag per iterator" if loop.guarded else ""
    guarded = "; run in SIMD lanes, one body for a batch of merged entries" if loop.batches else guarded
    try:
        points = site.lattice(_MOST_POINTS)
    except TooManyCasesError:
        caption = f"Merge lattice of {name}: more than {_MOST_POINTS} cases, so only the top is shown{guarded}"
        points = [Point(loop.streams, site.body)]
    else:
        caption = f"Merge lattice of {name}: {counted(len(points), 'case')}{guarded}"
    texts = [(" & ".join(map(labels.stream, p.streams)) or f"any other {name}", labels.expr(p.expr)) for p in points]
    heads = [svg.shortened(head, 40) for head, _ in texts]
    width = max(map(len, heads), default=0)
    lines = [svg.shortened(f"{head:<{width}}  =>  {value}", 96) for head, (_, value) in zip(heads, texts, strict=True)]
    return Figure(caption, _hasse_diagram(points, texts, caption), lines)
