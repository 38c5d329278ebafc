"""Checking the fibres of a caller's matrix one by one, as the loops open them."""

import contextlib
from collections.abc import Generator

from numsparse.ir.intrinsics import FIBRE_FAULTY, FIBRE_MISPLACED, SCAN_FIBRE
from numsparse.ir.statements import Assign, Status
from numsparse.ir.types import FLAG
from numsparse.ir.values import FALSE, TRUE, Value, Var, all_of, any_of, negate
from numsparse.lower.scope import Cursor
from numsparse.lower.symbols import Frame
from numsparse.plan.nests import LevelPath
from numsparse.plan.plan import FibreTest

# A chunk that has checked a matrix this many times over keeps meeting its long fibres. It stops, and the call runs
# again after one check of the whole.
_MOST_PASSES = 4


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
