"""Finding reads that need neither order nor uniqueness: a sum that is linear in them adds duplicates anyway."""

from dataclasses import replace

from numsparse import algebra
from numsparse.formats.format import Host
from numsparse.notation import expr as e
from numsparse.plan.facts import Facts
from numsparse.plan.nests import Loop, ScheduledFold, SizeName, Stream, paths
from numsparse.plan.plan import Partition, Stage
from numsparse.plan.precision import has_few_terms, is_narrow
from numsparse.storage.packed import is_coordinate_list
from numsparse.transform.bounds import constraints_of


def _loops_linear_in(expr: e.Expr, read: e.Access) -> tuple[Loop, ...] | None:
    """If the expression is linear in a read, the loops of the sums on the way to it."""
    users = [n for n, child in enumerate(expr.children) if read in e.accesses(child)]
    if expr is read or len(users) != 1:
        return () if expr is read else None
    (user,) = users
    if isinstance(expr, e.Apply):
        # Duplicates of either sign over a zero divisor would give NaN, where their sum gives an infinity.
        linear = user in expr.operation.linear and expr.operation != algebra.DIVIDE
    else:
        sums = isinstance(expr, ScheduledFold) and expr.operation == algebra.ADD
        linear = user == 0 and (sums or isinstance(expr, e.Select))
    inner = _loops_linear_in(expr.children[user], read) if linear else None
    return None if inner is None else (*(expr.loops if isinstance(expr, ScheduledFold) else ()), *inner)


def _walks_plainly(stage: Stage, loops: tuple[Loop, ...], read: e.Access) -> bool:
    """Whether `loops` run through each sparse level of a read from end to end, and nothing else looks at it."""
    solved = {loop.index for loop in stage.all_loops() if loop.solved}
    forms = (constraint for node in e.nodes(stage.body) for constraint in constraints_of(node))
    compared = {x for c in forms if not (c.exact and solved.intersection(c.form.free)) for x in c.form.free}
    plain = [loop for loop in loops if not (loop.narrows or loop.guide or loop.index in compared)]
    tiled = {tiling.index for tiling in stage.tilings}
    others = {path for other in e.accesses(stage.body) if other is not read for path in paths(other)}
    return all(
        path.subscript.bare not in (None, *tiled)
        and path not in others
        and any(loop.streams == (Stream(path),) for loop in plain)
        for path in paths(read)
        if not path.level.full
    )


def _holders(expr: e.Expr, read: e.Access) -> list[ScheduledFold]:
    """The sums that hold the only use of a read."""
    users = [child for child in expr.children if read in e.accesses(child)]
    inner = _holders(users[0], read) if len(users) == 1 else []
    return [expr, *inner] if isinstance(expr, ScheduledFold) else inner


def with_unordered_reads(stage: Stage, size_name: SizeName, facts: Facts) -> Stage:
    """The stage, noting which of its arguments may come unsorted and with duplicates."""
    for read in e.accesses(stage.body):
        tensor, split, dense = read.tensor, stage.split, stage.target.format.is_dense
        if tensor.format.is_dense or tensor.producer or tensor.view or read.padded or tensor.dtype.kind == "b":
            continue
        levels = [path for path in paths(read) if not path.level.full]
        whole_axes = all(path.whole_index(size_name) for path in levels)
        if tensor.format.host is Host.TENSOR or not whole_axes:
            continue
        sparse_indices = {path.subscript.bare for path in levels}
        listed = is_coordinate_list(tensor.format)
        shared = sparse_indices.intersection(stage.shared_indices)
        by_position = listed and split and split.cut is Partition.STORED and split.path is paths(read)[0]
        if shared and (stage.sweep or not (by_position and dense)):
            continue
        sums = (_loops_linear_in(holder, read) for holder in _holders(stage.body, read))
        inner = any(loops and _walks_plainly(stage, loops, read) for loops in sums)
        whole = _loops_linear_in(stage.body, read) if stage.operation in (None, algebra.ADD) else None
        outer = dense and not stage.sweep and whole is not None and _walks_plainly(stage, (*stage.loops, *whole), read)
        # Checking that rows are sorted costs less than the 64-bit totals that any number of duplicates would need.
        narrow = is_narrow(stage.operation, stage.target.dtype)
        outer &= listed or not (narrow and has_few_terms(stage.target.definition, facts))
        if inner or outer:
            stage = replace(stage, unordered=(*stage.unordered, read), accumulates=stage.accumulates or not inner)
            if shared and stage.split:
                stage = replace(stage, split=replace(stage.split, cut=Partition.POSITIONS))
    return stage
