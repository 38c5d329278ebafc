"""Storing a costly function of a matrix's entries, such as a softmax's weights, for loops that read it by position.

One flat loop computes it in SIMD lanes. Its readers would repeat it, or take it one entry at a time.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from numsparse.algebra import FILL, FINITE
from numsparse.formats.format import CSR, Format
from numsparse.ir.lanes import has_lanes
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Apply, Expr, Operand
from numsparse.notation.folds import rename_free
from numsparse.notation.presence import ALWAYS, Condition, Mask, Or, masks_in, presence, required
from numsparse.notation.program import Definition
from numsparse.plan.nests import Aligned, Intermediate, LevelPath, Loop, ScheduledFold, Stream, Transposed, paths
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel, copy_of, direct_nodes
from numsparse.plan.sites import Site, sites_of
from numsparse.storage.packed import is_compressed_rows

_OPERAND_NAMES = "x", "y"  # as in `power(x, y)`; no function in lanes has more


class _EntryValues(Intermediate):
    """The producer of a function's stored values, whose stage is not searched for more to store."""


class _Use(NamedTuple):
    """A costly `node` in a loop of the stage with that `number`, which visits only the entries of `walked`."""

    number: int
    site: Site
    node: Apply
    walked: Access

    @property
    def is_turned(self) -> bool:
        """Whether it walks a transposed copy of compressed rows."""
        copy, original = self.walked.tensor, self.walked.tensor.original
        is_rows = is_compressed_rows(original.format) and not original.view
        return isinstance(copy.producer, Transposed) and is_rows and copy.format.order != original.format.order

    @property
    def rows(self) -> Access:
        """The read in whose order the values are stored."""
        return _of_original(self.walked) if self.is_turned else self.walked

    @property
    def in_rows(self) -> Expr:
        """The node, for a loop that walks `rows`."""
        return e.substitute(self.node, {self.walked: self.rows})


def _of_original(read: Access) -> Access:
    return replace(read, tensor=read.tensor.original)


def _is_whole_matrix(read: Access, model: CostModel) -> bool:
    is_rows = is_compressed_rows(read.tensor.format) and read.is_plain and not read.tensor.view
    return is_rows and all(path.whole_index(model.size_name) for path in paths(read))


def _first_with_positions(read: Access, model: CostModel) -> Operand:
    """The first tensor that has the same entries in the same places."""
    made = read.tensor.producer
    if not (isinstance(made, Definition) and isinstance(mask := presence(made.expr), Access)):
        return read.tensor
    is_alike = _is_whole_matrix(mask, model) and (mask.free, mask.tensor.format.order) == (made.axes, made.format.order)
    return _first_with_positions(mask, model) if is_alike else read.tensor


def _walked(site: Site, model: CostModel) -> Access | None:
    """The matrix whose entries are all that a loop visits."""
    reads = (own for own in required(presence(site.body)) if isinstance(own, Access) and _is_whole_matrix(own, model))
    return next((read for read in reads if site.loop.streams == (Stream(paths(read)[-1]),)), None)


def _can_move(use: _Use) -> bool:
    """Whether the node can be computed at every entry, row by row, with no merge."""
    node, (row, column) = use.node, (path.subscript.bare for path in paths(use.rows))
    if {*node.free} != {row, column} or presence(node) not in (ALWAYS, use.walked):
        return False
    for part in direct_nodes(node):
        if isinstance(part, Access) and not part.tensor.format.is_dense and paths(part) != paths(use.walked):
            return False
        if isinstance(part, ScheduledFold):
            sparse = [read for read in e.accesses(part) if not read.tensor.format.is_dense]
            in_row = all(paths(read)[0] is paths(use.rows)[0] and column not in read.free for read in sparse)
            if use.is_turned or row not in part.free or not in_row:
                return False
    return not (e.can_raise(node) or any(isinstance(own, Apply) and own.operation == FINITE for own in e.nodes(node)))


def _uses(stages: Sequence[Stage], model: CostModel) -> Iterator[_Use]:
    for number, stage in enumerate(stages):
        stage = stage.with_costly(model.machine.worth_a_branch)
        costly = [node for node in e.nodes(stage.body) if isinstance(node, Apply) and stage.is_costly(node)]
        if not costly or isinstance(stage.target.producer, _EntryValues) or stage.top or stage.takes_rows_singly:
            continue
        has_row = any(isinstance(node, ScheduledFold) and node.row for node in e.nodes(stage.body))
        if has_row or any(loop.lookups for loop in stage.all_loops()):
            continue
        for site in sites_of(stage):
            walked = _walked(site, model)
            for node in filter(direct_nodes(site.body).__contains__, costly):
                in_lanes = has_lanes(node.operation, [operand.dtype for operand in node.operands], node.dtype)
                if walked and in_lanes and _can_move(use := _Use(number, site, node, walked)):
                    yield use


def _alike(uses: Iterator[_Use], model: CostModel) -> list[list[_Use]]:
    """The uses of each value, whatever they call its indices. The most used come first, and then the largest."""
    groups: dict[tuple[Operand, Expr], list[_Use]] = {}
    for use in uses:
        owner, node = _first_with_positions(use.rows, model), use.in_rows
        aligned = {read: _of_original(read) for read in e.accesses(node) if isinstance(read.tensor.producer, Aligned)}
        names = {index: e.IndexVar(owner.dims[n].name, -1 - n) for n, index in enumerate(use.rows.free)}
        groups.setdefault((owner, rename_free(e.substitute(node, aligned), names)), []).append(use)
    return sorted(groups.values(), key=lambda group: (-len(group), -group[0].node.depth))


def _stage(name: str, kind: type[Intermediate], value: Expr, rows: Access, model: CostModel) -> Stage:
    """Store a value at each entry of a matrix."""
    body, format = e.Select(Apply(FILL, (value,), value.dtype), e.Stored(rows)), rows.tensor.format
    format, (row, column) = Format(*CSR.levels, order=format.order), (rows.free[axis] for axis in format.order)
    target = Operand(name, rows.free, format, value.dtype, producer=kind(format, rows.free, body))
    stage = Stage(target, (row, column), (Loop(row), Loop(column, (Stream(paths(rows)[-1]),))), body, None, 0.0)
    points = 0.0, model.estimates.size(row), model.estimates.entries(rows.tensor)
    work = model.arithmetic(body, stage.axes, points, None) + sum(site.step(model).cost for site in sites_of(stage))
    return replace(stage, work=work, cost=work)


def _beside(values: Operand, walked: Access) -> Expr:
    aligned = replace(values, producer=Aligned(values, walked.tensor))
    return Apply(FILL, (replace(walked, tensor=aligned),), values.dtype)


def _computing(name: str, use: _Use, model: CostModel) -> list[Stage]:
    """An operand that needs its row is stored first, so that the function itself runs straight through."""
    rows, node = use.rows, use.in_rows
    row = paths(rows)[0].subscript.bare

    def needs_row(part: Expr) -> bool:
        is_entry = isinstance(part, Access) and paths(part) == paths(rows)
        is_leaf = isinstance(part, Access | ScheduledFold | e.IndexVar)
        return row in part.free and not is_entry and (is_leaf or any(map(needs_row, part.children)))

    operands = zip(_OPERAND_NAMES, filter(needs_row, e.distinct(node.children)), strict=False)
    first = {own: _stage(f"{name}_{suffix}", Intermediate, own, rows, model) for suffix, own in operands}
    node = e.substitute(node, {own: _beside(stage.target, rows) for own, stage in first.items()})
    return [*first.values(), _stage(name, _EntryValues, node, rows, model)]


def _with_nests(stage: Stage, change: Callable[[tuple[Loop, ...], Expr], tuple[tuple[Loop, ...], Expr]]) -> Stage:
    """Change the loops and the body of a stage, and those of each of its folds."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, ScheduledFold):
            return node
        loops, body = change(node.loops, node.body)
        return replace(node, loops=loops, body=body)

    loops, body = change(stage.loops, e.rewrite(stage.body, rule))
    return replace(stage, loops=loops, body=body)


def _reading(stage: Stage, use: _Use, value: Expr) -> Stage:
    """The stage with a value in place of the use's node, in that loop alone."""
    value = value if presence(use.node) is ALWAYS else e.Select(value, e.Stored(use.walked))

    def change(loops: tuple[Loop, ...], body: Expr) -> tuple[tuple[Loop, ...], Expr]:
        if use.site.loop not in loops or use.walked not in required(presence(body)):
            return loops, body
        folds: dict[Expr, Expr] = {fold: fold for fold in e.outermost_of(body, ScheduledFold)}
        return loops, e.substitute(body, folds | {use.node: value})

    return _with_nests(stage, change)


def _walking(stage: Stage, old: Operand, new: Operand) -> Stage:
    """The stage with another tensor of the same pattern."""
    reads = {read: replace(read, tensor=new) for read in e.accesses(stage.body) if read.tensor is old}
    moved: dict[object, LevelPath] = {}
    for pair in reads.items():
        moved.update(zip(*map(paths, pair), strict=True))

    def walking(loop: Loop) -> Loop:
        streams = (replace(own, storage=moved.get(own.storage, own.storage)) for own in loop.streams)
        return replace(loop, streams=tuple(streams))

    return _with_nests(stage, lambda loops, body: (tuple(map(walking, loops)), e.substitute(body, reads)))


def _reads_values(body: Expr, tensor: Operand) -> bool:
    parents = (node for node in e.nodes(body) if not isinstance(node, e.Stored))
    parts = (body, *(child for node in parents for child in node.children))
    return any(isinstance(part, Access) and part.tensor is tensor for part in parts)


def _can_turn(use: _Use, stages: Sequence[Stage]) -> bool:
    """Whether the values can take the place of a transposed copy, so that nothing more is transposed."""
    copy, own = use.walked.tensor, stages[use.number]
    others = (read.tensor for stage in stages if stage is not own for read in e.accesses(stage.body))
    return copy not in others and not _reads_values(_reading(own, use, e.Const(0, use.node.dtype)).body, copy)


def _is_unmasked(use: _Use, stage: Stage, model: CostModel) -> bool:
    """Whether a stage needs the node at every entry. No estimate can tell how few of them a mask keeps."""
    owner = _first_with_positions(use.rows, model)

    def keeps_all(mask: Mask) -> bool:
        match mask:
            case Access():
                return _first_with_positions(_of_original(mask), model) is owner.original
            case Or(parts):
                return any(all(map(keeps_all, masks_in(part))) for part in parts)
            case Condition(condition):
                return reaches(condition)  # then the test itself needs the node
        return isinstance(mask, ScheduledFold)  # the masks within it are listed beside it

    @functools.cache
    def reaches(part: Expr) -> bool:
        always_taken = (part.condition,) if isinstance(part, e.Where) else part.children
        return all(map(keeps_all, masks_in(presence(part)))) and (part is use.node or any(map(reaches, always_taken)))

    return reaches(stage.body)


def _pays(uses: Sequence[_Use], stages: Sequence[Stage], arrays: int, model: CostModel) -> bool:
    """Whether the uses repay so many stored `arrays`, each a pass through memory, where they had the row in cache.

    A loop in a stage that has lanes elsewhere takes the function one entry at a time, which counts double.
    """
    entries, each = model.estimates.entries(uses[0].walked.tensor), uses[0].node.operation.cost
    points = sum(
        use.site.step(model).points * (1 + any(loop.lanes for loop in stages[use.number].all_loops()))
        for use in uses
        if _is_unmasked(use, stages[use.number], model)
    )
    return (points - model.machine.worth_storing * arrays * entries) * each > 2 * model.machine.launch


def _stored(uses: Sequence[_Use], stages: Sequence[Stage], model: CostModel) -> list[Stage] | None:
    """The stages with one value stored, unless that would not pay or would repeat a fold."""
    uses = [use for use in uses if not use.is_turned or _can_turn(use, stages)]
    if not uses:
        return None
    added, changed = _computing(f"{uses[0].node.operation.name}{len(stages)}", uses[0], model), list(stages)
    if not _pays(uses, stages, len(added), model):
        return None
    values = added[-1].target
    for use in uses:
        stage, copy = changed[use.number], copy_of(values, use.walked.tensor.format)
        if use.is_turned:
            value = Apply(FILL, (replace(use.walked, tensor=copy),), values.dtype)
            changed[use.number] = _walking(_reading(stage, use, value), use.walked.tensor, copy)
        else:
            changed[use.number] = _reading(stage, use, _beside(values, use.walked))
    moved = set(e.outermost_of(uses[0].node, ScheduledFold))
    if any(moved.intersection(e.nodes(stage.body)) for stage in changed):
        return None
    return [*changed[: uses[0].number], *added, *changed[uses[0].number :]]


def with_entry_values(stages: list[Stage], model: CostModel) -> list[Stage]:
    """The stages of a large call, with those that store such values. Options that name loops keep them as they are."""
    options = model.options
    if not model.estimates.measured or options.loop_order != "auto" or options.tile or options.grid:
        return stages
    found = (_stored(uses, stages, model) for uses in _alike(_uses(stages, model), model))
    changed = next(filter(None, found), None)
    return with_entry_values(changed, model) if changed else stages
