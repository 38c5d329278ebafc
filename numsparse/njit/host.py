"""A generated driver, translated so that Numba compiles it and a call never returns to the interpreter.

The translation takes the common case only. On anything else, from sizes that disagree to a loop that reports a
fault, it hands the whole call to the ordinary path, which has the cure or the error.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numba.extending import register_jitable

from numsparse.calls import size_estimates
from numsparse.calls.variants import Signature, Variant, Variants
from numsparse.lower.host import size_parameters, takes_checked_flag
from numsparse.njit import pool
from numsparse.njit.tensor import NumbaTensor
from numsparse.notation import expr as e
from numsparse.notation.program import Program
from numsparse.plan.plan import Assembly, Stage
from numsparse.runtime import memory
from numsparse.runtime.compat import make_linkable
from numsparse.runtime.jit.compiling import dispatcher_of
from numsparse.runtime.jit.entry import LAST, WORKERS
from numsparse.runtime.threads.numba_threads import start_numba_threads

# Our own names end in two underscores, which keeps them apart from the driver's.
_FRAME = """
def kernel__(arguments__):
    while True:  # once; `break` gives up
        pass
    return interpreted__(arguments__)
"""
_LARGEST = 1 << 23  # from here on a call needs its memory checked, and the interpreter's share of it is nil
_ROOM = 1 << 12


@register_jitable
def _minus_ones(count: int, dtype: Any) -> Any:
    return np.full(count, -1, dtype)


@register_jitable
def _private_copies(copies: int, count: int, dtype: Any) -> Any:
    return np.zeros(copies * count, dtype)


_COMPILED = {
    "np": np,
    "len": len,
    "empty": np.empty,
    "zeros": np.zeros,
    "minus_ones": _minus_ones,
    "private_copies": _private_copies,
    "padded": register_jitable(memory.padded),
    **{f.__name__: f for f in (pool.form_team, pool.split_evenly, pool.split_rows, pool.split_stored)},
}


def _statement(text: str) -> ast.stmt:
    return ast.parse(text).body[0]


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class _Translation(ast.NodeTransformer):
    """A team becomes its schedule, and a launch a direct call of the body."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        self.generic_visit(node)
        match node.value:
            case ast.Call(func=ast.Name(id="launch"), args=[body, *arguments]):
                return _statement(f"if {ast.unparse(ast.Call(body, arguments, []))}: break")
            case ast.Call(func=ast.Name(id="refuse_out_of_range"), args=[found, _]):
                return _statement(f"if {ast.unparse(found)}: break")
            case ast.Call(func=ast.Name(id="check_rows" | "check_coordinates")):
                return ast.Pass()  # a Tensor was checked when it was made
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "watched":
            return node.args[0]  # compiled callers don't return to Python for Ctrl-C
        if isinstance(node.func, ast.Name) and node.func.id == "form_team":
            node.args += [ast.Constant(default) for default in ("auto", 0, 0)[len(node.args) - 1 :]]
            node.args[1] = ast.Constant(pool.THREAD_MODES[ast.literal_eval(node.args[1])])
            # Plain integers and floats, so that Numba compiles the function once.
            node.args = [
                _expression(f"np.{'int64' if n else 'float64'}({ast.unparse(a)})") for n, a in enumerate(node.args)
            ]
        return node

    def visit_Delete(self, node: ast.Delete) -> Any:
        return ast.Pass()  # Numba frees an array after its last use

    def visit_Name(self, node: ast.Name) -> Any:
        return self.visit(_expression("form_team(0.0)")) if node.id == "SOLO" else node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        field = {"workers": WORKERS, "chunks": LAST}.get(node.attr)
        return node if field is None else ast.Subscript(node.value, ast.Constant(field), ast.Load())


def _plain_variant(variants: Variants, signature: Signature) -> Variant | None:
    """The variant for typical sizes, if it serves every call and all that it builds is dense."""
    rules = variants.rules
    program, typing = variants.typed_assuming_sparse(signature)
    if rules.ranged or rules.padded or rules.scalars or program.extents or typing.probes or typing.narrowed:
        return None
    variant = variants.build(signature, program)
    plan = variant.plan
    is_plain = all(stage.method is Assembly.DENSE for stage in plan.stages)
    return variant if is_plain and not any(result.dtype == np.float16 for result in plan.results) else None


class _Wrapper:
    """The text around a driver's statements. `values` has a name and a Numba type for each parameter."""

    def __init__(self, variants: Variants, variant: Variant, values: Mapping[str, tuple[str, Any]]) -> None:
        self.program: Program = variants.program
        self.variant, self.values, self.classes = variant, values, variants.classes
        self.typical = size_estimates.typical(variant.plan.program, self.classes)
        self.lengths: dict[str, list[str]] = {leader: [] for leader in self.classes.values()}
        for tensor in self.program.tensors:
            for axis, dim in enumerate(tensor.dims):
                self.lengths[self.classes[dim.name]].append(f"{values[tensor.name][0]}.shape[{axis}]")
        for name, size in self.program.fixed:
            self.lengths[self.classes[name]].append(f"np.int64({size})")

    def size(self, name: str) -> str:
        return f"size{list(self.lengths).index(self.classes[self.variant.plan.size_names.get(name, name)])}__"

    def checks(self) -> Iterator[str]:
        agreed = []
        for leader, (first, *others) in self.lengths.items():
            yield f"{self.size(leader)} = {first}"
            agreed += [f"({self.size(leader)} == {other})" for other in others]
            agreed += [f"({self.size(leader)} > 0)", f"({self.size(leader)} < {_LARGEST})"]
        for stage in self.variant.plan.stages:
            if len(stage.axes) > 1:
                agreed.append(f"(1.0 * {' * '.join(self.size(axis.name) for axis in stage.axes)} < {_LARGEST})")
        yield f"if not ({' & '.join(agreed) or True}): break"

    def buffers(self, name: str) -> list[str]:
        value, kind = self.values[name]
        if isinstance(kind, NumbaTensor):
            return [f"{value}._fields[1][{number}]" for number in range(len(kind.fields[1]))]
        return [value if kind.ndim == 1 and kind.layout == "C" else f"{value}.ravel()"]

    def work(self, stage: Stage) -> str:
        """A stage's typical work, scaled by the entries of its sparse arguments and the sizes of its other loops."""
        reads = [read for read in e.accesses(stage.body) if read.tensor.name in self.typical.stored]
        shares = []
        for tensor in e.distinct(read.tensor for read in reads):
            values = self.buffers(tensor.name)[sum(len(level.arrays) for level in tensor.format.levels)]
            shares.append(f"len({values}) / {max(self.typical.stored[tensor.name], 1)}")
        spanned = {index.name for read in reads for index in read.free}
        loops = e.distinct(index.name for index in stage.order)
        others = [name for name in loops if name in self.classes and name not in spanned]
        factors = [f"max(0.0, {', '.join(shares)})"] * bool(shares) + list(map(self.size, others))
        return " * ".join([repr(stage.work / max(math.prod(self.typical.sizes[name] for name in others), 1)), *factors])

    def arguments(self) -> Iterator[str]:
        """The driver's arguments."""
        plan, scalars = self.variant.plan, dict(self.variant.signature.scalars)
        for parameter in plan.program.parameters:
            if parameter.tensor:
                yield from self.buffers(parameter.name) + ["True"] * takes_checked_flag(parameter.tensor)
            elif parameter.format is None:
                yield f"np.{scalars[parameter.name].name.replace('bool', 'bool_')}({self.values[parameter.name][0]})"
        yield from map(self.size, size_parameters(plan))
        works = (" + ".join(map(self.work, launch.stages)) for launch in plan.launches)
        yield from (f"({''.join(f'{work}, ' for work in works)})", f"np.int64({_ROOM})", "None")

    def results(self, returned: Any) -> str:
        shaped = []
        for result, buffer in zip(self.variant.plan.results, map(ast.unparse, returned.elts), strict=True):
            shape = ", ".join(self.size(dim.name) for dim in result.dims)
            shaped.append({0: f"{buffer}[0]", 1: buffer}.get(len(result.dims), f"{buffer}.reshape(({shape}))"))
        return f"return {', '.join(shaped)}{',' * self.program.returns_tuple}"


def compiled_call(
    variants: Variants, signature: Signature, passed: Mapping[str, Any], defaults: Mapping[str, Any], interpreted: Any
) -> Any:
    """A Numba function of the tuple of `passed` arguments, or None if this plan needs the interpreter.

    `passed` has Numba types, and `defaults` the scalars that the call leaves out.
    """
    variant = _plain_variant(variants, signature)
    if variant is None:
        return None
    values = {name: (f"arguments__[{number}]", kind) for number, (name, kind) in enumerate(passed.items())}
    constants = {f"default{number}__": value for number, value in enumerate(defaults.values())}
    values |= {name: (constant, None) for name, constant in zip(defaults, constants, strict=True)}
    wrapper, module = _Wrapper(variants, variant, values), variant.source.module
    if not all(wrapper.lengths.values()):
        return None
    driver: Any = next(n for n in ast.parse(variant.source.text).body if getattr(n, "name", "") == module.driver.name)
    *statements, last = _Translation().visit(driver).body
    bound = zip((argument.arg for argument in driver.args.args), wrapper.arguments(), strict=True)
    lines = [*wrapper.checks(), *(f"{name} = {value}" for name, value in bound)]
    function: Any = _statement(_FRAME)
    function.body[0].body = [*map(_statement, lines), *statements, _statement(wrapper.results(last.value))]
    scope: dict[str, Any] = {**_COMPILED, **constants, "interpreted__": interpreted, "__name__": __name__}
    # Printed and parsed again, since Numba wants line numbers in order.
    exec(ast.unparse(ast.fix_missing_locations(function)), scope)
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    known = {
        *scope,
        "arguments__",
        "max",
        *variant.source.bodies,
        *(n.id for n in names if isinstance(n.ctx, ast.Store)),
    }
    if not known.issuperset(node.id for node in names):
        return None  # it calls a step that only Python has, such as transposing
    start_numba_threads()  # before Numba does, to compile `get_num_threads`
    scope.update({body.name: make_linkable(variant.run.__globals__[body.name].compile()) for body in module.bodies})
    return dispatcher_of(scope["kernel__"], no_cpython_wrapper=True)
