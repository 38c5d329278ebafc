"""Rounds: a loop of a few steps as one tile of SIMD lanes, which keep their totals through the loops around it."""

import contextlib
from collections.abc import Set
from functools import partial

from numsparse.algebra import Operation
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, For, Statement, map_blocks, walk
from numsparse.ir.values import Var, variables
from numsparse.passes.base import on_bodies
from numsparse.passes.reductions import reduction_of
from numsparse.passes.tile import NoLanesError, Tile
from numsparse.passes.variation import Variation
from numsparse.passes.vectorise import end_totals, start_totals


def _only_reduces(statement: Statement, total: Var, operation: Operation) -> bool:
    if isinstance(statement, Assign) and statement.target is total:
        step = reduction_of(statement)
        return step is not None and step.operation == operation and total not in variables(step.term)
    return total not in statement.reads


def _can_wait(tile: Tile, block: Block, defined: Set[Var]) -> bool:
    """Whether the lanes' totals may be folded in after a block, and not inside it."""
    return defined >= tile.totals.keys() and all(
        _only_reduces(statement, total, operation)
        for total, (operation, _) in tile.totals.items()
        for statement in walk(block)
    )


def _tiled(loop: For, outer: Set[Var], names: Names, tiles: list[Tile]) -> Block:
    variation, count = Variation(loop, outer), loop.unrolling.rounds
    with contextlib.suppress(NoLanesError):
        if variation.steps_are_independent:
            tiles.append(tile := Tile(variation, count, names, few_terms=False))
            return Assign(loop.variable, loop.start), *tile.body
    return (loop,)


def _in_rounds(block: Block, defined: Set[Var], names: Names, waiting: list[Tile]) -> Block:
    result: list[Statement] = []
    outer = set(defined)
    for statement in block:
        tiles: list[Tile] = []
        if isinstance(statement, For) and statement.unrolling.rounds:
            around = _tiled(statement, outer, names, tiles)
        else:
            around = (map_blocks(statement, partial(_in_rounds, defined=outer, names=names, waiting=tiles)),)
        for tile in tiles:
            if _can_wait(tile, block, defined):
                waiting.append(tile)
            else:
                around = *start_totals(tile), *around, *end_totals(tile)
        result += around
        outer.update(() if statement.nests else statement.sets)
    return tuple(result)


@on_bodies
def take_rounds(block: Block, names: Names) -> Block:
    """Tile each loop that the plan marks, unless its body has no form in lanes."""
    return _in_rounds(block, set(), names, [])
