"""Computing an expression's value and presence at one point."""

from collections.abc import Callable

import numpy as np

from numsparse import algebra
from numsparse.algebra import Absence
from numsparse.ir.types import REAL
from numsparse.ir.values import FALSE, TRUE, ZERO, Value, all_of, any_of, cast, lazy_select, negate
from numsparse.lower.arithmetic import combined, literal, operated
from numsparse.lower.cursors import Cursors
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.symbols import Frame
from numsparse.notation import expr as e
from numsparse.plan.nests import LevelPath, ScheduledFold, paths
from numsparse.plan.plan import Stage
from numsparse.storage.arrays import machine_dtype
from numsparse.transform.reductions import Repeat


class Evaluator:
    """The stage says which operations are costly and which levels are looked up. `run_fold` emits a scalar fold."""

    def __init__(self, frame: Frame, stage: Stage, run_fold: Callable[[ScheduledFold, Scope], MaybeValue]) -> None:
        self.frame, self.code, self.stage, self.run_fold = frame, frame.code, stage, run_fold
        tabled = {path for loop in stage.all_loops() for path in loop.lookups if isinstance(path, LevelPath)}
        self.cursors = Cursors(frame, self.value, tabled, stage.fibre_checks)

    def is_costly(self, expr: e.Expr, scope: Scope) -> bool:
        """Whether a part of an expression that is still to be computed is worth a branch to avoid."""
        is_costly, known = self.stage.is_costly, scope.known
        found = e.outermost(expr, lambda node: node in known or isinstance(node, ScheduledFold) or is_costly(node))
        return any(node not in known and is_costly(node) for node in found)

    def known(self, node: e.Expr, scope: Scope) -> MaybeValue:
        if node not in scope.known:
            value, present, zero_if_absent = self._compute(node, scope)
            name = f"{self.frame.symbols.stem(node.tensor)}_val" if isinstance(node, e.Access) else "value"
            scope.known[node] = MaybeValue(self.code.temporary(name, value), present, zero_if_absent)
        found = scope.known[node]
        present = scope.simplified(found.present)
        return MaybeValue(found.value, present, found.zero_if_absent or present == TRUE)

    def value(self, node: e.Expr, scope: Scope) -> Value:
        return self.known(node, scope).or_zero

    def only_if(self, flag: Value, node: e.Expr, scope: Scope) -> MaybeValue:
        """An expression that matters only where `flag` holds; costly work is skipped elsewhere."""
        flag = scope.simplified(flag)
        if flag == FALSE:
            return MaybeValue(literal(0, node.dtype), FALSE)
        if flag == TRUE or node in scope.known or not self.is_costly(node, scope):
            return self.known(node, scope)
        code = self.code
        value = code.variable("value", literal(0, node.dtype))
        present = code.variable("present", FALSE)
        with code.when(flag):
            inner = scope.child()
            inner.assume(flag)
            found = self.known(node, inner)
            code.set(value, found.value)
            code.set(present, found.present)
        return MaybeValue(value, flag if found.present == TRUE else present, found.zero_if_absent)

    def _compute(self, node: e.Expr, scope: Scope) -> MaybeValue:
        match node:
            case e.Const(value, dtype):
                return MaybeValue(literal(value, dtype))
            case e.Param():
                return MaybeValue(self.frame.parameter(node))
            case e.Size(name):
                return MaybeValue(self.frame.size(name))
            case e.IndexVar():
                return MaybeValue(scope.indices[node])
            case e.Absent(dtype):
                return MaybeValue(literal(0, dtype), FALSE)
            case e.Access():
                return self._read(node, scope)
            case e.Apply():
                return self._apply(node, scope)
            case e.Stored(inner):
                present = self.known(inner, scope).present
                return MaybeValue(present, present)
            case e.Select(inner, keep):
                flag = self.true_where(keep, scope)
                found = self.only_if(flag, inner, scope)
                return MaybeValue(found.value, all_of(flag, found.present), found.zero_if_absent and flag == TRUE)
            case e.Where():
                return self._where(node, scope)
            case Repeat():
                return self._repeat(node, scope)
        assert isinstance(node, ScheduledFold)
        if node.row:
            workspace = scope.rows[node.row]
            found = scope.entries.get(node.row) or workspace.look_up(scope.indices[node.row.index])
            return found._replace(value=cast(found.value, machine_dtype(node.dtype)))
        return self.run_fold(node, scope)

    def true_where(self, condition: e.Expr, scope: Scope) -> Value:
        """A bool expression as a flag."""
        return scope.simplified(self.value(condition, scope))

    def _read(self, node: e.Access, scope: Scope) -> MaybeValue:
        values, zero = self.frame.values(node.tensor), literal(0, node.dtype)
        if not node.subscripts:
            return MaybeValue(values[ZERO])
        cursor = self.cursors.resolve(paths(node)[-1], scope)
        present = scope.simplified(cursor.present)
        value = values[cursor.start] if cursor.safe else lazy_select(present, values[cursor.start], zero)
        if node.tensor.format.has_fill:
            value = self.code.let(f"{self.frame.symbols.stem(node.tensor)}_val", value)
            return MaybeValue(value, all_of(present, self.code.temporary("stored", cast(value, e.BOOL))), False)
        return MaybeValue(value, present, not cursor.safe)

    def _operands(self, node: e.Apply, scope: Scope) -> tuple[list[Value], Value]:
        """The values to operate on, and where the result is present."""
        rule, operands = node.operation.absence, node.operands
        if rule in (Absence.EITHER, Absence.FIRST):
            lead = int(rule is Absence.EITHER and self.is_costly(operands[0], scope))
            first = self.known(operands[lead], scope)
            second = self.only_if(first.present, operands[1 - lead], scope)
            if rule is Absence.FIRST:
                return [first.value, second.or_zero], first.present
            return [first.value, second.value][:: -1 if lead else 1], all_of(first.present, second.present)
        found = [self.known(operand, scope) for operand in operands]
        present = any_of(*(found[n].present for n in node.presence_operands)) if node.presence_operands else TRUE
        # A lone operand's value doesn't matter where it is absent.
        raw = node.presence_operands if len(node.presence_operands) == 1 and not node.operation.keeps_zero else ()
        return [known.value if n in raw else known.or_zero for n, known in enumerate(found)], present

    def _apply(self, node: e.Apply, scope: Scope) -> MaybeValue:
        values, present = self._operands(node, scope)
        if node.operation == algebra.FINITE:
            total = self.code.let("total", values[0])
            zero = operated(algebra.MULTIPLY, (total, literal(0, node.dtype)), node.dtype)
            part = operated(algebra.REAL, (zero,), np.finfo(zero.dtype).dtype)
            self.code.add(self.frame.finite_test, cast(part, REAL.dtype))
            return MaybeValue(total)
        if node.operation == algebra.POWER:
            values[0] = self.code.let("base", values[0])
        present = scope.simplified(present)
        value = operated(node.operation, values, node.dtype)
        if present != TRUE and (node.can_raise or node.operation in self.stage.costly):
            return MaybeValue(lazy_select(present, value, literal(0, node.dtype)), present)
        return MaybeValue(value, present, node.operation.keeps_zero)

    def _where(self, node: e.Where, scope: Scope) -> MaybeValue:
        flag = self.true_where(node.condition, scope)
        flag = flag if flag in (TRUE, FALSE) else self.code.temporary("chosen", flag)
        yes, no = self.only_if(flag, node.yes, scope), self.only_if(negate(flag), node.no, scope)
        both_present = yes.present in (TRUE, flag) and no.present in (TRUE, negate(flag))
        present = TRUE if both_present else self.code.temporary("present", lazy_select(flag, yes.present, no.present))
        return MaybeValue(lazy_select(flag, yes.value, no.value), present, yes.zero_if_absent and no.zero_if_absent)

    def _repeat(self, node: Repeat, scope: Scope) -> MaybeValue:
        code, operation = self.code, node.operation
        square = code.variable("square", self.value(node.value, scope))
        total, rest = code.variable("total", square), code.variable("rest", self.value(node.count, scope) - 1)
        with code.repeat(rest > 0, note="absent points, by repeated squaring"):
            with code.when((rest % 2).equals(1)):
                code.set(total, combined(operation, total, square))
            code.set(rest, rest // 2)
            code.set(square, lazy_select(rest > 0, combined(operation, square, square), square))
        return MaybeValue(total)
