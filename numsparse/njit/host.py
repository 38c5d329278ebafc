"""A kernel's host, printed so that Numba compiles it and a call never returns to the interpreter.

It takes the common case only. On anything else, from sizes that disagree to a loop that reports a fault, it hands the
whole call to the ordinary path, which has the cure or the error.
"""

import math
from collections.abc import Iterator, Mapping

from numba import types

from numsparse.backend.numba.printer import Printer
from numsparse.backend.numba.spelling import dtype_name
from numsparse.calls.variants import Signature, Variant, Variants
from numsparse.host import statements as h
from numsparse.host.signature import Parameter, Role, tensor_fields
from numsparse.ir.statements import Assign, If, walk
from numsparse.njit import steps
from numsparse.njit.tensor import NumbaTensor
from numsparse.notation import expr as e
from numsparse.plan.plan import Stage
from numsparse.plan.sites import sites_of
from numsparse.runtime.compat import Dispatcher, make_linkable
from numsparse.runtime.jit.compiling import dispatcher_of
from numsparse.runtime.threads.numba_threads import start_numba_threads
from numsparse.runtime.threads.team import new_team

_COMPILABLE = (Assign, If, h.Check, h.CheckGather, h.FormTeam, h.Cut, h.Allocate, h.Launch, h.Free, h.Finish)
_LARGEST = 1 << 23  # from here on a call needs its memory checked, and the interpreter's share of it is nil
_LARGEST_SCAN = 1 << 21  # from here on, nested loops over whole axes deserve a plan for their sizes, or BLAS
_HASH_CAPACITY = 1 << 12  # ample, as a workspace that fills up sends the call to the interpreter
_INDENT = " " * 8


def _plain_variant(variants: Variants, signature: Signature) -> Variant | None:
    """The variant for typical sizes, if it serves every call and needs no step that only Python has."""
    rules = variants.rules
    program, typing = variants.typing(signature)
    if rules.computes_sizes or rules.scalars or typing.probes or typing.narrowed:
        return None
    variant = variants.build(signature, program)
    is_plain = all(isinstance(statement, _COMPILABLE) for statement in walk(variant.source.module.host))
    return variant if is_plain and not any(result.dtype.char == "e" for result in variant.plan.results) else None


class _NjitPrinter(Printer):
    """`given` has an expression and a Numba type for each of the kernel's parameters.

    Its own names end in two underscores, which keeps them apart from the host's. `break` gives up.
    """

    def __init__(self, variants: Variants, variant: Variant, given: Mapping[str, tuple[str, types.Type]]) -> None:
        super().__init__(variant.source.module.functions)
        self.module, self.plan, self.given = variant.source.module, variant.plan, given
        self.sizes = {own.name: own.var.name for own in self.module.parameters if own.role is Role.SIZE}
        self.lengths: dict[str, list[str]] = {size: [] for size in self.sizes.values()}
        for tensor in variants.program.tensors:
            for axis, dim in enumerate(tensor.dims):
                self.lengths[self.size(dim.name)].append(f"{given[tensor.name][0]}.shape[{axis}]")
        for name, size in variants.program.fixed:
            self.lengths[self.size(name)].append(f"np.int64({size})")

    def size(self, name: str) -> str:
        return self.sizes[self.plan.model.size_names[name]]

    def step(self, statement: h.HostStatement) -> str:
        match statement:
            case h.FormTeam(_, work, threads, private, chunks, in_blocks, watched):
                # With one type for each argument, so that Numba compiles the function once.
                numbers = (self.call("np.int64", number) for number in (int(threads), private, chunks))
                flags = (self.call("np.bool_", flag) for flag in (in_blocks, watched))
                return self.call(new_team, self.call("np.float64", work), *numbers, *flags)
            case h.Allocate((array,), count=count, contents=contents):
                fill = ["-1"] * (contents is h.Contents.MINUS_ONES)
                function = "np.full" if fill else "np.zeros" if contents is h.Contents.ZEROS else "np.empty"
                return self.call(function, count, *fill, dtype_name(array.dtype))
            case h.Launch(_, body, team, extent):
                return f"if {self.call(body.name, self.call(steps.schedule_of, team), extent, *body.shared)}: break"
            case h.CheckGather(_, found):
                return f"if {self.value(found)}: break"
            case h.Check() | h.Free():  # a Tensor was checked when it was made, and Numba frees after the last use
                return "pass"
            case h.Finish(_, results):
                shaped = map(self._shaped, self.plan.results, (self.value(own) for (own,) in results))
                return f"return {', '.join(shaped)}{',' * self.plan.program.returns_tuple}"
        return super().step(statement)

    def _shaped(self, result: e.Operand, values: str) -> str:
        shape = ", ".join(self.size(dim.name) for dim in result.dims)
        return {0: f"{values}[0]", 1: values}.get(len(result.dims), f"{values}.reshape(({shape}))")

    def _fields(self, name: str) -> tuple[str, ...]:
        value, kind = self.given[name]
        if not isinstance(kind, NumbaTensor):
            return (value if kind.ndim == 1 and kind.layout == "C" else f"{value}.ravel()",)
        buffers, view = (f"{value}._fields[{number}]" for number in (1, 2))
        axes = [[f"{view}[{axis}][{field}]" for field in range(3)] for axis in range(len(kind.kind.view))]
        return tensor_fields(kind.kind.format, [f"{buffers}[{n}]" for n in range(len(kind.fields[1]))], "True", axes)

    def _work(self, stage: Stage) -> str:
        """A stage's typical work, scaled by the entries of its sparse arguments and the sizes of its other loops."""
        typical = self.plan.model.estimates
        reads = [read for read in e.accesses(stage.body) if read.tensor.name in typical.stored]
        shares = [
            f"len({self._fields(tensor.name)[len(tensor.format.array_names)]}) / {max(typical.stored[tensor.name], 1)}"
            for tensor in e.distinct(read.tensor for read in reads)
        ]
        spanned = {index.name for read in reads for index in read.free}
        others = [name for name in e.distinct(index.name for index in stage.order) if name not in spanned]
        factors = [f"max(0.0, {', '.join(shares)})"] * bool(shares) + list(map(self.size, others))
        return " * ".join([repr(stage.work / max(math.prod(typical.sizes[name] for name in others), 1)), *factors])

    def _argument(self, parameter: Parameter) -> str:
        var, role, name, number = parameter
        if role is Role.FIELD:
            return self._fields(name)[number]
        if role is Role.SIZE:
            return self.lengths[var.name][0]
        if role is Role.WORK:
            return " + ".join(map(self._work, self.plan.launches[number].stages))
        return self.call(dtype_name(var.dtype), self.given[name][0] if role is Role.SCALAR else _HASH_CAPACITY)

    def _conditions(self) -> Iterator[str]:
        """The facts of a plan for typical sizes, and that nothing is large."""
        for size, (_, *others) in self.lengths.items():
            yield from (f"({size} > 0)", f"({size} < {_LARGEST})", *(f"({size} == {other})" for other in others))
        for stage in self.plan.stages:
            if len(stage.axes) > 1:
                yield f"(1.0 * {' * '.join(self.size(axis.name) for axis in stage.axes)} < {_LARGEST})"
            sites = sites_of(stage)
            whole = {site.loop.index for site in sites if not (site.loop.streams or site.loop.solved)}
            for site in sites:
                sizes = [self.size(index.name) for index in (*site.outer, site.loop.index) if index in whole]
                if len(sizes) > 1 and site.loop.index in whole:
                    yield f"(1.0 * {' * '.join(sizes)} < {_LARGEST_SCAN})"

    def source(self) -> str:
        lines = [f"{_INDENT}{own.var.name} = {self._argument(own)}" for own in self.module.parameters]
        lines.append(f"{_INDENT}if not ({' & '.join(self._conditions()) or True}): break")
        lines += self.block(self.module.host, _INDENT)
        head = self.import_lines(), "def kernel__(arguments__):", "    while True:"
        return "\n".join((*head, *lines, "    return interpreted__(arguments__)"))


def compiled_call(
    variants: Variants,
    signature: Signature,
    passed: Mapping[str, types.Type],
    defaults: Mapping[str, complex],
    interpreted: object,
) -> Dispatcher | None:
    """A Numba function of the tuple of `passed` arguments, or None if this plan needs the interpreter.

    `defaults` has the scalars that the call leaves out.
    """
    variant = _plain_variant(variants, signature)
    if variant is None:
        return None
    given = {name: (f"arguments__[{number}]", kind) for number, (name, kind) in enumerate(passed.items())}
    printer = _NjitPrinter(variants, variant, given | {name: (f"{name}_default__", None) for name in defaults})
    if not all(printer.lengths.values()):
        return None
    start_numba_threads()  # before Numba does, to compile `get_num_threads`
    scope = {name: make_linkable(body.compile()) for name, body in variant.loaded.bodies.items()}
    scope |= {name: own.compiled for own, name in printer.functions.items()}
    scope |= {f"{name}_default__": value for name, value in defaults.items()}
    exec(printer.source(), scope := scope | {"interpreted__": interpreted, "__name__": __name__})
    return dispatcher_of(scope["kernel__"], no_cpython_wrapper=True)
