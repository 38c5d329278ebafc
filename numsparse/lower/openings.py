"""Checking the fibres of a caller's matrix one by one, as the loops open them."""

import contextlib
from collections.abc import Callable, Generator

from numsparse.algebra import CAST, FILL
from numsparse.ir.intrinsics import FIBRE_FAULTY, FIBRE_MISPLACED, PREFETCH, SCAN_FIBRE, WITHIN
from numsparse.ir.statements import Assign, Status
from numsparse.ir.types import FLAG
from numsparse.ir.values import FALSE, TRUE, Value, Var, all_of, any_of, least, negate
from numsparse.lower.scope import Cursor, Scope
from numsparse.lower.symbols import Frame
from numsparse.notation.expr import Access, Affine, Apply, Expr, IndexVar, bare, nodes
from numsparse.plan.nests import LevelPath, paths
from numsparse.plan.plan import FibreTest

# A chunk that has checked a matrix this many times over keeps meeting its long fibres. It stops, and the call runs
# again after one check of the whole.
_MOST_PASSES = 4
_AHEAD = 8  # steps that cover a cache miss


def _budget(frame: Frame, capacity: Var) -> Var:
    """The entries that the chunk may still check."""
    name = frame.symbols.name((capacity.name, "budget"), capacity.name.replace("vals_length", "check_budget"))
    for statement in frame.prologue:
        if statement.sets and statement.sets[0].name == name:
            return statement.sets[0]
    frame.prologue.append(Assign(budget := Var(name), capacity * _MOST_PASSES))
    return budget


@contextlib.contextmanager
def _unchecked(frame: Frame, path: LevelPath, parent: Cursor, reads: bool) -> Generator[tuple[Var, Value, Value]]:
    """Emit code for a fibre that is there and that nobody has checked, once its positions are known to be sound."""
    code, arrays, capacity = frame.code, frame.arrays(path), frame.length(frame.values(path.tensor))
    with code.when(all_of(negate(frame.of_tensor(path.tensor, "checked", FLAG)), parent.present)):
        start, stop = path.level.positions(arrays, parent.start, parent.stop)
        start, stop = code.let("start", start), code.let("stop", stop)
        spent: Value = FALSE
        if reads:
            code.add(budget := _budget(frame, capacity), start - stop)
            spent = budget < 0
        code.leave(Status.SUSPECT, when=any_of(FIBRE_MISPLACED(start, stop, capacity), spent))
        yield arrays[path.level.coordinates or ""], start, stop


def check_fibre(frame: Frame, path: LevelPath, parent: Cursor, test: FibreTest) -> None:
    """Stop unless the fibre under `parent` passes."""
    reads, ordered = test is not FibreTest.POSITIONS, TRUE if test is FibreTest.ORDER else FALSE
    with _unchecked(frame, path, parent, reads) as fibre:
        if reads:
            frame.code.leave(Status.SUSPECT, when=FIBRE_FAULTY(*fibre, frame.size(path.dim), ordered))


def scanned(frame: Frame, path: LevelPath, parent: Cursor, target: Value, position: Var, search: Value) -> None:
    """Find a coordinate while checking its fibre, which may then be in any order. A sound one takes the `search`."""
    with _unchecked(frame, path, parent, reads=True) as fibre:
        frame.code.set(position, SCAN_FIBRE(*fibre, target, frame.size(path.dim)))
        frame.code.leave(Status.SUSPECT, when=position < 0)
    with frame.code.otherwise():
        frame.code.set(position, search)


def _is_lookup(node: Expr) -> bool:
    if isinstance(node, Access):  # another worker may be writing the next rows of a temporary
        return node.tensor.format.is_dense and not node.tensor.producer
    return isinstance(node, IndexVar) or (isinstance(node, Apply) and node.operation in (CAST, FILL))


def fetch_ahead(
    frame: Frame, top: LevelPath, with_values: bool, value_of: Callable[[Affine, Scope], Value], scope: Scope
) -> None:
    """Prefetch the start of a fibre that a gather will soon pick, and the positions of one that comes later still."""
    subscript, tensor, sign = top.subscript, top.tensor, 1
    if (
        (own := subscript.bare)
        and (form := scope.solved.get(own))
        and abs(form.coefficient(own)) == 1
        and not form.strides
    ):
        subscript, sign = form.without(own), -form.coefficient(own)
    parts = [node for atom, _ in subscript.atoms for node in nodes(atom)]
    if not (parts and len(subscript.free) == 1 and all(map(_is_lookup, parts))):
        return
    path = paths(Access(tensor, tuple(map(bare, tensor.dims))))[-1]
    code, arrays = frame.code, frame.arrays(path)
    (index,), pos = subscript.free, arrays[path.level.offsets or ""]

    def row_after(steps: int) -> Value:
        place = code.temporary("ahead", least(scope.indices[index] + steps, frame.size(index) - 1))
        return value_of(subscript, Scope(indices={index: place})) * sign

    code.do(PREFETCH(pos, row_after(2 * _AHEAD)))
    fetch_fibre(frame, path, row_after(_AHEAD), with_values)


def fetch_fibre(frame: Frame, path: LevelPath, row: Value, with_values: bool) -> None:
    """Prefetch the start of a matrix's row, which may be no row at all."""
    assert path.parent
    code, arrays = frame.code, frame.arrays(path)
    with code.when(WITHIN(row := code.let("next_row", row), 0, frame.size(path.parent.dim))):
        start = code.let("start", arrays[path.level.offsets or ""][row])
        for buffer in (arrays[path.level.coordinates or ""], *[frame.values(path.tensor)] * with_values):
            code.do(PREFETCH(buffer, start))
            code.do(PREFETCH(buffer, start + (frame.plan.model.machine.cache_line // buffer.dtype.itemsize - 1)))
