"""Computing an expression's value and presence at one point."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

from numsparse import algebra
from numsparse.algebra import Absence, Operation
from numsparse.ir.values import FALSE, FLAG, TRUE, ZERO, Value, all_of, any_of, choose, either, negate
from numsparse.lower.arithmetic import converted, literal, operated
from numsparse.lower.cursors import Cursors
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.symbols import Frame
from numsparse.notation import expr as e
from numsparse.notation.node import per_node
from numsparse.plan.nests import LevelPath, ScheduledFold, paths
from numsparse.storage.arrays import machine_dtype
from numsparse.transform.reductions import Repeat

_KEEP_ZERO = (algebra.ADD, algebra.SUBTRACT, algebra.OR, algebra.CAST, algebra.ABSOLUTE)
_CHEAP = 2.0


def _raises(node: e.Expr) -> bool:
    operation = getattr(node, "operation", None)
    if isinstance(node, e.Apply) and operation == algebra.POWER and node.dtype.kind == "i":
        exponent = node.operands[1]
        return not (isinstance(exponent, e.Const) and exponent.value.real >= 0)
    return bool(operation and operation.function)


@per_node
def can_raise(expr: e.Expr) -> bool:
    """Whether computing an expression where it doesn't count could do harm."""
    return any(map(_raises, e.nodes(expr)))


def is_costly(expr: e.Expr, scope: Scope) -> bool:
    """Whether an expression is worth a branch to avoid."""

    def dear(node: e.Expr) -> bool:
        if isinstance(node, e.Apply):
            squares = node.operation == algebra.POWER and getattr(node.operands[1], "value", 0) == 2
            return node.operation.cost > _CHEAP and not squares
        return isinstance(node, Repeat) or (isinstance(node, ScheduledFold) and not node.row)

    found = e.outermost(expr, lambda node: node in scope.known or isinstance(node, ScheduledFold) or dear(node))
    return any(node not in scope.known and dear(node) for node in found)


class Evaluator:
    """`run_fold` emits the loops of a scalar fold."""

    def __init__(
        self, frame: Frame, tabled: Container[LevelPath], run_fold: Callable[[ScheduledFold, Scope], MaybeValue]
    ) -> None:
        self.frame, self.code, self.run_fold = frame, frame.code, run_fold
        self.cursors = Cursors(frame, self.value, tabled)

    def known(self, node: e.Expr, scope: Scope) -> MaybeValue:
        if node not in scope.known:
            value, present, zero_if_absent = self._compute(node, scope)
            name = f"{self.frame.symbols.stem(node.tensor)}_val" if isinstance(node, e.Access) else "value"
            scope.known[node] = MaybeValue(
                self.code.temporary(name, value, machine_dtype(node.dtype)), present, zero_if_absent
            )
        found = scope.known[node]
        present = scope.simplified(found.present)
        return MaybeValue(found.value, present, found.zero_if_absent or present == TRUE)

    def cleaned(self, known: MaybeValue, dtype: Any) -> Value:
        """The value, with zero where it is absent."""
        if known.zero_if_absent:
            return known.value
        zero = literal(0, dtype)
        return all_of(known.present, known.value) if dtype.kind == "b" else choose(known.present, known.value, zero)

    def value(self, node: e.Expr, scope: Scope) -> Value:
        return self.cleaned(self.known(node, scope), node.dtype)

    def combine(self, operation: Operation, dtype: Any) -> Callable[[Value, Value], Value]:
        """The step of a reduction."""
        return lambda total, value: operated(self.frame.symbols, operation, (total, value), (dtype, dtype), dtype)

    def only_if(self, flag: Value, node: e.Expr, scope: Scope) -> MaybeValue:
        """An expression that matters only where `flag` holds; costly work is skipped elsewhere."""
        flag = scope.simplified(flag)
        if flag == FALSE:
            return MaybeValue(literal(0, node.dtype), FALSE)
        if flag == TRUE or node in scope.known or not is_costly(node, scope):
            return self.known(node, scope)
        return self._branch(flag, node.dtype, scope, lambda inner: self.known(node, inner))

    def _branch(self, flag: Value, dtype: Any, scope: Scope, compute: Callable[[Scope], MaybeValue]) -> MaybeValue:
        code = self.code
        value = code.variable("value", literal(0, dtype), machine_dtype(dtype))
        present = code.variable("present", FALSE, FLAG)
        with code.when(flag):
            inner = scope.child()
            inner.assume(flag)
            found = compute(inner)
            code.set(value, found.value)
            code.set(present, found.present)
        return MaybeValue(value, flag if found.present == TRUE else present, found.zero_if_absent)

    def _compute(self, node: Any, scope: Scope) -> MaybeValue:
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
        if node.row:
            workspace = scope.rows[node.row]
            found = scope.entries.get(node.row) or workspace.look_up(scope.indices[node.row.index])
            return found._replace(value=converted(found.value, workspace.values.dtype, machine_dtype(node.dtype)))
        return self.run_fold(node, scope)

    def true_where(self, condition: e.Expr, scope: Scope) -> Value:
        """A bool expression as a flag."""
        return scope.simplified(self.value(condition, scope))

    def _read(self, node: e.Access, scope: Scope) -> MaybeValue:
        values, zero = self.frame.values(node.tensor), literal(0, node.dtype)
        if not node.subscripts:
            return MaybeValue(values[ZERO])
        place = self.cursors.place(paths(node)[-1], scope)
        present = scope.simplified(place.present)
        value = values[place.start] if place.safe else either(present, values[place.start], zero)
        if node.tensor.format.has_fill:
            value = self.code.let(f"{self.frame.symbols.stem(node.tensor)}_val", value, values.dtype)
            return MaybeValue(value, all_of(present, self.code.temporary("stored", value.differs(0), FLAG)), False)
        return MaybeValue(value, present, not place.safe)

    def _operands(self, node: e.Apply, scope: Scope) -> tuple[list[Value], Value]:
        """The values to operate on, and where the result is present."""
        rule, operands = node.operation.absence, node.operands
        if rule in (Absence.EITHER, Absence.FIRST):
            lead = int(rule is Absence.EITHER and is_costly(operands[0], scope))
            first = self.known(operands[lead], scope)
            second = self.only_if(first.present, operands[1 - lead], scope)
            if rule is Absence.FIRST:
                return [first.value, self.cleaned(second, operands[1].dtype)], first.present
            return [first.value, second.value][:: -1 if lead else 1], all_of(first.present, second.present)
        found = [self.known(operand, scope) for operand in operands]
        present = any_of(*(found[n].present for n in node.presence_operands)) if node.presence_operands else TRUE
        # A lone carrier's value doesn't matter where it is absent.
        raw = node.presence_operands if len(node.presence_operands) == 1 and node.operation not in _KEEP_ZERO else ()
        pairs = enumerate(zip(found, operands, strict=True))
        return [k.value if n in raw else self.cleaned(k, operand.dtype) for n, (k, operand) in pairs], present

    def _apply(self, node: e.Apply, scope: Scope) -> MaybeValue:
        values, present = self._operands(node, scope)
        if node.operation == algebra.POWER:
            values[0] = self.code.let("base", values[0], machine_dtype(node.dtype))
        present = scope.simplified(present)
        dtypes = [operand.dtype for operand in node.operands]
        value = operated(self.frame.symbols, node.operation, values, dtypes, node.dtype)
        if present != TRUE and (_raises(node) or node.operation.cost > _CHEAP):
            return MaybeValue(either(present, value, literal(0, node.dtype)), present)
        return MaybeValue(value, present, node.operation in _KEEP_ZERO)

    def _where(self, node: e.Where, scope: Scope) -> MaybeValue:
        flag = self.true_where(node.condition, scope)
        flag = flag if flag in (TRUE, FALSE) else self.code.temporary("chosen", flag, FLAG)
        yes, no = self.only_if(flag, node.yes, scope), self.only_if(negate(flag), node.no, scope)
        both_present = yes.present in (TRUE, flag) and no.present in (TRUE, negate(flag))
        present = TRUE if both_present else self.code.temporary("present", either(flag, yes.present, no.present), FLAG)
        return MaybeValue(either(flag, yes.value, no.value), present, yes.zero_if_absent and no.zero_if_absent)

    def _repeat(self, node: Repeat, scope: Scope) -> MaybeValue:
        code, dtype, combine = self.code, machine_dtype(node.dtype), self.combine(node.operation, node.dtype)
        square = code.variable("square", self.value(node.value, scope), dtype)
        total, rest = code.variable("total", square, dtype), code.variable("rest", self.value(node.count, scope) - 1)
        with code.repeat(rest > 0, note="absent points, by repeated squaring"):
            with code.when((rest % 2).equals(1)):
                code.set(total, combine(total, square))
            code.set(rest, rest // 2)
            code.set(square, either(rest > 0, combine(square, square), square))
        return MaybeValue(total)
