"""Giving each node NumPy's dtype, with explicit casts, and finding which operations keep absence."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from numsparse import algebra
from numsparse.formats.format import Dense, Format
from numsparse.notation import expr as e
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.constants import at_zeros, compute, gives_zero
from numsparse.notation.expr import BOOL, INT64, Apply, Const, Expr
from numsparse.notation.node import per_node
from numsparse.notation.program import Definition, Program
from numsparse.notation.show import show
from numsparse.notation.strides import Strides
from numsparse.notation.sweeps import Sweep, sources

_CASTS = (algebra.CAST, algebra.BITCAST)
_PYTHON_TYPES = {"b": BOOL, "i": int, "u": int, "f": float, "c": complex}


def cast(expr: Expr, dtype: np.dtype) -> Expr:
    """A typed expression in another dtype; absence stays."""
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, e.Absent):
        return e.Absent(dtype)
    if isinstance(expr, e.Select):
        return e.Select(cast(expr.value, dtype), expr.keep)
    if isinstance(expr, Concatenation):
        return expr.mapped(lambda part: cast(part, dtype))
    node = Apply(algebra.CAST, (expr,), dtype, () if expr.constant else (0,))
    return Const(compute(node, [expr.value]).item(), dtype) if isinstance(expr, Const) else node


@per_node
def never_absent(expr: Expr) -> bool:
    """Whether a typed expression is plainly present everywhere."""
    if isinstance(expr, e.Access):
        return expr.tensor.format.is_dense and not expr.padded
    if isinstance(expr, Apply) and not expr.constant:
        if expr.operation.needs:
            return all(never_absent(expr.operands[n]) for n in expr.operation.needs)
        return not expr.presence_operands or any(never_absent(expr.operands[n]) for n in expr.presence_operands)
    return expr.constant or isinstance(expr, e.IndexVar)


def _widened(term: Expr, dtype: np.dtype) -> Expr:
    """An integer term of a sum, whose products and powers are formed in the sum's dtype."""

    @functools.cache
    def visit(expr: Expr) -> Expr:
        plain = cast(expr, dtype)
        if isinstance(expr, e.Select):
            return e.Select(visit(expr.value), expr.keep)
        if isinstance(expr, e.Where):
            yes, no = visit(expr.yes), visit(expr.no)
            unchanged = yes is cast(expr.yes, dtype) and no is cast(expr.no, dtype)
            return plain if unchanged else e.Where(expr.condition, yes, no)
        if not isinstance(expr, Apply):
            return plain
        operation, first = expr.operation, expr.operands[0]
        if operation == algebra.CAST and first.dtype.kind in "biu" and np.can_cast(first.dtype, expr.dtype):
            return visit(first) if first.dtype.itemsize < 8 else cast(first, dtype)
        if expr.constant:
            return plain
        if operation in (algebra.MULTIPLY, algebra.SQUARE):
            return replace(expr, operands=tuple(map(visit, expr.operands)), dtype=dtype)
        if operation == algebra.POWER:
            return replace(expr, operands=(visit(first), cast(expr.operands[1], dtype)), dtype=dtype)
        # A negation with no product under it wraps as in NumPy, and so does an unsigned one.
        if operation == algebra.NEGATIVE and expr.dtype.kind == "i" and visit(first) is not cast(first, dtype):
            return replace(expr, operands=(visit(first),), dtype=dtype)
        return plain

    return visit(term)


@dataclass
class Typing:
    """Types one program for one set of arguments.

    `tensors` and `scalars` give the arguments' concrete forms and dtypes, and `format_of` that of a definition.
    `ask` says whether a probe gives zero for the call's scalars. `probes` collects what was asked, and `narrowed` the
    integer scalars that must fit a smaller dtype.
    """

    tensors: dict[e.Operand, e.Operand]
    scalars: Mapping[str, np.dtype]
    format_of: Callable[[Definition], Format]
    ask: Callable[[Expr], bool]
    probes: dict[Expr, bool] = field(default_factory=dict)
    narrowed: list[tuple[Expr, np.dtype]] = field(default_factory=list)
    _done: dict[Expr, Expr] = field(default_factory=dict)
    _weak: set[Expr] = field(default_factory=set)
    _guessed: e.Operand | None = None

    def program(self, program: Program) -> Program:
        """The program with every node typed."""
        parameters = tuple(replace(p, tensor=p.tensor and self.tensors[p.tensor]) for p in program.parameters)
        results, primal = (tuple(map(self.definition, own)) for own in (program.results, program.gathering_primal()))
        return replace(program, parameters=parameters, results=results, primal=primal)

    def definition(self, definition: Definition) -> Definition:
        expr, format = self.visit(definition.expr), self.format_of(definition)
        match definition.expr:
            case Apply(algebra.GRADIENT, (_, e.Access() as operand)) if not (format.is_dense or definition.fusible):
                held = self._access(operand).tensor.format
                format = Dense.of_rank(len(definition.axes)) if held.is_dense else held
        return replace(definition, format=format, expr=expr)

    def visit(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self._typed(node)
            if self._guessed and self._takes_guess(node):
                self._weak.add(node)
        return self._done[node]

    def _takes_guess(self, node: Expr) -> bool:
        """Whether a node has its dtype only from a state that is still a Python number."""
        match node:
            case e.Access(tensor):
                return tensor is self._guessed
            case e.Reduce(_, value, initial=other) | e.Where(_, value, other) if self._guessed in sources(node):
                return self._weak.issuperset(filter(None, (value, other)))
            case e.Select(value) if self._guessed in sources(node):
                return value in self._weak
        return False

    def _sweep(self, node: Sweep) -> Sweep:
        """The state is widened until it holds what the step makes of it."""
        state = node.state.tensor
        initial, format = state.definition.expr, self.format_of(state.definition)

        def holding(dtype: np.dtype) -> e.Operand:
            producer = replace(state.definition, format=format, expr=self._converted(initial, dtype))
            return replace(state, format=format, dtype=dtype, producer=producer)

        def trial(dtype: np.dtype, guessed: e.Operand | None = None) -> "Typing":
            tensors = self.tensors | {state: holding(dtype)}
            return Typing(tensors, self.scalars, self.format_of, self.ask, _guessed=guessed)

        def is_logical() -> bool:
            """The default 0 is False to a step of bools that doesn't count with them."""
            sums = (own for own in e.nodes(node.step) if isinstance(own, Apply) and own.operation.signs)
            if initial is Const(0) and not any(state in sources(own) for own in sums):
                with contextlib.suppress(TypeError):
                    return trial(BOOL).visit(node.step).dtype == BOOL
            return False

        dtype = self.visit(initial).dtype
        if is_logical():
            dtype = BOOL
        else:
            dtype = trial(dtype, state if initial in self._weak else None)._common(node.step, initial)
            while (wider := np.result_type(dtype, trial(dtype)._common(node.step, initial))) != dtype:
                dtype = wider
        self.tensors[state] = holding(dtype)
        return replace(node, step=self._converted(node.step, dtype), state=self._access(node.state))

    def _typed(self, node: Expr) -> Expr:
        match node:
            case Apply(algebra.WEAK, (value,)):
                self._weak.add(node)
                return self.visit(value)
            case Apply(algebra.DETACH, (value,)):
                return self.visit(value)
            case Apply(algebra.GRADIENT, (value, operand)):
                return self._gradient(self.visit(value), self.visit(operand))
            case Apply():
                return self._apply(node)
            case e.Access():
                return self._access(node)
            case Const():
                return self._const(node)
            case e.Param(name) | e.Size(name):
                self._weak.add(node)
                return e.Param(name, self.scalars[name]) if isinstance(node, e.Param) else node
            case e.Quantile():
                return self._quantile(node)
            case e.Reduce():
                return self._reduce(node)
            case e.Where():
                return self._where(node)
            case e.Select(value, keep):
                return e.Select(self.visit(value), self._condition(keep))
            case e.TopK():
                return self._topk(node)
            case Concatenation():
                dtype = self._common(*node.parts)
                return node.mapped(lambda part: self._branch(part, dtype))
            case Sweep():
                return self._sweep(node)
        return node.mapped(self.visit)

    @staticmethod
    def _gradient(value: Expr, operand: Expr) -> Expr:
        name = operand.tensor.name if isinstance(operand, e.Access) else show(operand)
        if operand.dtype.kind == "c" or value.dtype.kind == "c":
            what = f"{name} is complex" if operand.dtype.kind == "c" else f"{name} meets complex values"
            raise TypeError(f"{what}, so it has no gradient; pass real and imaginary parts as separate operands")
        if operand.dtype.kind != "f":
            cure = f"{name}.astype(float)" if operand.free else f"float({name})"
            raise TypeError(f"{name} is {operand.dtype}, so it has no gradient; pass {cure}, or leave it out of wrt")
        return cast(value, operand.dtype)

    def _const(self, node: Const) -> Expr:
        if isinstance(node.value, np.generic):
            return Const(node.value.item(), node.value.dtype)
        self._weak.add(node)
        if isinstance(node.value, int) and not -(2**63) <= node.value < 2**64:
            return Const(float(node.value), np.dtype(float))
        return Const(node.value, np.asarray(node.value).dtype)

    def _access(self, node: e.Access) -> e.Access:
        strides = {stride for subscript in node.subscripts for _, stride in subscript.strides}

        def as_index(atom: Expr) -> Expr:
            typed = self.visit(atom)
            if typed.dtype.kind not in ("biu" if atom in strides else "iu"):
                cure = f", and a mask goes in ns.select(..., {show(atom)})" if typed.dtype.kind == "b" else ""
                raise TypeError(f"the subscript {show(atom)} has dtype {typed.dtype}; it must be an integer{cure}")
            return cast(typed, INT64)

        if node.tensor not in self.tensors:
            producer = self.definition(node.tensor.definition)
            typed = replace(node.tensor, format=producer.format, dtype=producer.expr.dtype, producer=producer)
            self.tensors[node.tensor] = typed
        read = node.mapped(as_index)
        subscripts = (
            Strides(self._holds).subscript(*axis, node.padded)
            for axis in zip(read.subscripts, node.tensor.dims, strict=True)
        )
        return replace(read, tensor=self.tensors[node.tensor], subscripts=tuple(subscripts))

    def _holds(self, probe: Expr) -> bool:
        self.probes[probe] = self.ask(probe)
        return not self.probes[probe]

    def _converted(self, node: Expr, dtype: np.dtype) -> Expr:
        typed = self.visit(node)
        if node in self._weak and typed.dtype.kind in "iu" and dtype.kind in "iu" and typed.dtype != dtype:
            limits = np.iinfo(dtype)
            if not isinstance(typed, Const):
                self.narrowed.append((typed, dtype))
            elif not limits.min <= int(typed.value.real) <= limits.max:
                raise TypeError(f"{typed.value} does not fit {dtype}; widen the other operand with ns.cast")
        return cast(typed, dtype)

    def _common(self, *parts: Expr) -> np.dtype:
        dtypes = [self.visit(part).dtype for part in parts]
        return np.result_type(*(dtypes if self._weak.issuperset(parts) else map(self._promotable, parts)))

    def _promotable(self, node: Expr) -> np.dtype | complex:
        """What stands for a node in `np.result_type`: a Python number, if it is weak."""
        dtype = self.visit(node).dtype
        return dtype.type(0).item() if node in self._weak else dtype

    def _signature(self, node: Apply) -> tuple[np.dtype, ...]:
        """The dtypes that the operands are converted to, and that of the result."""
        operation, own = node.operation, [self.visit(operand).dtype for operand in node.operands]
        if operation.function:
            found = operation.function.result_type(tuple(np.promote_types(d, "f4") if d == "f2" else d for d in own))
            # Numba widens float32 beside a Python number, and NumPy doesn't.
            single = not operation.function.asks_for_width and self._common(*node.operands).char in "fF"
            return *own, np.dtype({"d": "f", "D": "F"}.get(found.char, found)) if single else found
        if operation == algebra.BITCAST and (
            own[0].itemsize != node.dtype.itemsize or {own[0].kind, node.dtype.kind} & {"b", "c"}
        ):
            raise TypeError(f"ns.bitcast needs integers or floats of one width, not {own[0]} and {node.dtype}")
        if operation in _CASTS:
            return own[0], node.dtype
        if not isinstance(operation.compute, np.ufunc):
            return own[0], np.asarray(operation.compute(np.zeros((), own[0]))).dtype
        weak = [operand in self._weak for operand in node.operands]
        # NumPy compares any integers exactly, whether or not one fits the other's dtype.
        exact = operation in algebra.COMPARISONS and all(dtype.kind in "biu" for dtype in own)
        as_python = [_PYTHON_TYPES[dtype.kind] if is_weak else dtype for dtype, is_weak in zip(own, weak, strict=True)]
        try:
            return operation.compute.resolve_dtypes((*(own if all(weak) or exact else as_python), None))
        except TypeError:
            raise TypeError(
                f"np.{operation.name} is not defined for {' and '.join(map(str, own))}, in {show(node)}; pass other "
                "dtypes or use ns.cast"
            ) from None

    def _apply(self, node: Apply) -> Expr:
        *inputs, dtype = self._signature(node)
        operands = tuple(map(self._converted, node.operands, inputs))
        if self._weak.issuperset(node.operands) and node.operation not in _CASTS:
            self._weak.add(node)
        if node.operation == algebra.CAST:
            return cast(operands[0], dtype)
        if node.operation in algebra.COMPARISONS and inputs == [INT64, INT64]:
            operands = tuple(map(Strides(self._holds).side, operands))
        typed = Apply(node.operation, operands, dtype)
        varying = tuple(n for n, operand in enumerate(operands) if not operand.constant)
        may_vanish = varying and not any(never_absent(operands[n]) for n in varying)
        if node.operation.absence is not algebra.Absence.ZEROS or not may_vanish:
            return typed
        probe = at_zeros(typed)
        if any(isinstance(part, e.Param | e.Size) for part in e.nodes(probe)):
            keeps = self.probes[probe] = self.ask(probe)
        else:
            keeps = gives_zero(probe, {}, {})
        return replace(typed, presence_operands=varying) if keeps else typed

    def _condition(self, node: Expr) -> Expr:
        return cast(self.visit(node), BOOL)

    def _branch(self, node: Expr, dtype: np.dtype) -> Expr:
        """One of several alternatives. A literal zero is absent."""
        return e.Absent(dtype) if isinstance(node, Const) and node.value == 0 else self._converted(node, dtype)

    def _where(self, node: e.Where) -> Expr:
        dtype = self._common(node.yes, node.no)
        yes, no = (self._branch(side, dtype) for side in (node.yes, node.no))
        if node.yes in self._weak and node.no in self._weak and node.condition.constant:
            self._weak.add(node)
        condition = self._condition(node.condition)
        return e.Select(yes, condition) if isinstance(no, e.Absent) else e.Where(condition, yes, no)

    def _topk(self, node: e.TopK) -> Expr:
        value, count = self.visit(node.value), self.visit(node.count)
        if value.dtype.kind == "c" or count.dtype.kind not in "iu":
            raise TypeError(f"ns.topk needs real values and an integer count, not {value.dtype} and {count.dtype}")
        return e.TopK(value, cast(count, INT64), node.over)

    def _quantile(self, node: e.Quantile) -> Expr:
        body, level = self.visit(node.body), self.visit(node.level)
        if "c" in (body.dtype.kind, level.dtype.kind):
            raise TypeError(
                f"a quantile needs real values, not {np.result_type(body.dtype, level.dtype)}; use abs() or .real"
            )
        dtype = np.promote_types(body.dtype, np.float32 if body.dtype.kind == "f" else float)
        where = node.where and self._condition(node.where)
        return replace(node, body=cast(body, dtype), where=where, dtype=dtype, level=cast(level, np.dtype(float)))

    def _reduced_dtype(self, node: e.Reduce) -> np.dtype:
        operation, dtype = node.operation, self.visit(node.body).dtype
        if node.dtype is not None:
            return node.dtype
        if operation in (algebra.LOGICAL_AND, algebra.LOGICAL_OR, algebra.LOGICAL_XOR):
            return BOOL
        if operation in (algebra.ADD, algebra.MULTIPLY):
            dtype = np.zeros(0, dtype).sum().dtype
        if node.initial:
            dtype = np.result_type(dtype, self._promotable(node.initial))
        for _ in range(2):
            dtype = self._signature(Apply(operation, (Const(dtype.type(0)),) * 2))[-1]
        return dtype

    def _reduce(self, node: e.Reduce) -> Expr:
        body, where = self.visit(node.body), node.where and self._condition(node.where)
        if node.operation in algebra.PLACE_REDUCTIONS:
            if body.dtype.kind == "c":
                raise TypeError(f"ns.{node.operation.name} needs real values, not {body.dtype}; use abs() or .real")
            dtype = INT64
        else:
            dtype = self._reduced_dtype(node)
            widens = node.operation == algebra.ADD and body.dtype.kind in "biu" and np.can_cast(body.dtype, dtype)
            body = _widened(body, dtype) if widens else cast(body, dtype)
        initial = node.initial and self._converted(node.initial, dtype)
        return e.Reduce(node.operation, body, node.over, where, initial, dtype)
