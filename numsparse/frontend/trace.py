"""Running a function once on symbolic values, which gives its `Program`."""

import contextlib
import dis
import inspect
import sys
import typing
import warnings
from collections.abc import Mapping
from types import FunctionType

from numsparse.errors import KernelError, Location, caller_location, raised_location
from numsparse.formats.format import Annotation, Format, Scalar
from numsparse.frontend.definitions import annotated_subscripts, define
from numsparse.frontend.summation import UnclearSumError
from numsparse.frontend.traced import MAX_OPERATIONS, PYTHON_NUMBERS, Trace, Traced, TracedTensor, active_trace, expr_of
from numsparse.notation.expr import Access, Param, accesses, distinct, nodes
from numsparse.notation.program import NoDefault, Parameter, Program

MAX_PARAMETERS = 64
MAX_READS = 128


def _enclosing_names(function: FunctionType) -> dict[str, object]:
    """The locals of the running functions that `function` was defined in, for annotations kept as text."""
    names: dict[str, object] = {}
    code, frame = function.__code__, sys._getframe(1)
    while frame.f_back:
        frame = frame.f_back
        if any(constant is code for constant in frame.f_code.co_consts):
            code, names = frame.f_code, dict(frame.f_locals) | names
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is still empty
            names.setdefault(name, cell.cell_contents)
    return names


def _resolve(annotation: object, function: FunctionType, scalars: Mapping[str, object]) -> object:
    while isinstance(annotation, str | typing.ForwardRef):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        try:
            annotation = eval(text, function.__globals__, _enclosing_names(function) | dict(scalars))
        except (NameError, SyntaxError, AttributeError) as error:
            raise KernelError(f"the annotation {text!r} can't be evaluated: {error}") from None
    if typing.get_origin(annotation) is typing.Annotated:
        plain, *extras = typing.get_args(annotation)
        ours = [extra for extra in extras if isinstance(extra, Annotation | Format)]
        return ours[0] if ours else _resolve(plain, function, scalars)
    return annotation


def _symbol(name: str, annotation: object, trace: Trace) -> Traced:
    if annotation is Scalar or any(annotation is kind for kind in PYTHON_NUMBERS):
        return Traced(Param(name))
    if isinstance(annotation, Format):
        return TracedTensor(name, annotation)
    if not isinstance(annotation, Annotation):
        found = "has no annotation" if annotation is inspect.Parameter.empty else f"is annotated {annotation!r}"
        raise KernelError(f"parameter {name} {found}; give it a format, such as CSR[i, j] or Dense[j], or float or int")
    subscripts = annotated_subscripts(annotation, name)
    tensor = TracedTensor(name, annotation.format)
    tensor.subscripts = subscripts
    trace.declared.append(Access(tensor.operand(len(subscripts)), subscripts))
    return tensor


def _run_body(function: FunctionType, signature: inspect.Signature, symbols: dict[str, Traced]) -> object:
    by_name = {name for name, spec in signature.parameters.items() if spec.kind is spec.KEYWORD_ONLY}
    try:
        return function(*(symbols[n] for n in symbols if n not in by_name), **{n: symbols[n] for n in by_name})
    except (KernelError, Warning):
        raise
    except Exception as error:
        raise KernelError(
            f"the body can't be traced ({type(error).__name__}: {error}); it runs once on symbolic values, so use "
            "operators, NumPy's ufuncs and the ns functions, and put other scalar code under @ns.elementwise",
            raised_location(error.__traceback__),
        ) from error


def _return_of(function: FunctionType) -> Location | None:
    """Where a function returns, if it does so in one place."""
    steps = dis.get_instructions(function)
    lines = {step.positions and step.positions.lineno for step in steps if step.opname == "RETURN_VALUE"}
    line = lines.pop() if len(lines) == 1 else None
    return Location(function.__code__.co_filename, line) if line else None


def _check_limits(program: Program) -> None:
    definitions = program.definitions()
    for count, limit, what in (
        (len(program.parameters), MAX_PARAMETERS, "parameters"),
        (sum(len(accesses(d.expr)) for d in definitions), MAX_READS, "different reads"),
        (sum(len(nodes(d.expr)) for d in definitions), MAX_OPERATIONS, "operations"),
    ):
        if count > limit:
            raise KernelError(f"a kernel has at most {limit} {what}, but this one has {count}; split it in two")


def _program(function: FunctionType, trace: Trace, location: Location) -> Program:
    signature = inspect.signature(function)
    specs = signature.parameters
    trace.frame, trace.parameters = sys._getframe(), tuple(specs)
    if any(spec.kind in (spec.VAR_POSITIONAL, spec.VAR_KEYWORD) for spec in specs.values()):
        raise KernelError("a kernel can't take *args or **kwargs; name and annotate each parameter")
    # In annotations kept as text, a subscript may name an `int` parameter.
    integers = {name: Traced(Param(name)) for name, spec in specs.items() if spec.annotation in (int, "int")}
    annotations = {name: _resolve(spec.annotation, function, integers) for name, spec in specs.items()}
    symbols = {name: _symbol(name, annotation, trace) for name, annotation in annotations.items()}
    returned = _resolve(signature.return_annotation, function, integers)
    if returned is signature.empty:
        raise KernelError("the result has no annotation; add one, such as -> Dense[i] or -> Scalar")
    several = typing.get_origin(returned) is tuple or isinstance(returned, tuple)
    wanted = returned if isinstance(returned, tuple) else typing.get_args(returned) if several else (returned,)
    value = _run_body(function, signature, symbols)
    values = value if isinstance(value, tuple) else (value,)
    if value is None or len(values) != len(wanted):
        found = "nothing" if value is None else f"{len(values)} values"
        raise KernelError(f"the body returns {found}, but {len(wanted)} are annotated; several are tuple[A, B]")
    returns_at = _return_of(function) or location
    try:
        results = tuple(
            define(_resolve(annotation, function, integers), expr_of(value), trace, "the result", returns_at)
            for annotation, value in zip(wanted, values, strict=True)
        )
    except UnclearSumError as error:
        raise KernelError(error.message, returns_at) from None
    parameters = []
    for name, spec in specs.items():
        symbol = symbols[name]
        default = NoDefault if spec.default is spec.empty else spec.default
        format, tensor = (symbol.format, symbol.tensor) if isinstance(symbol, TracedTensor) else (None, None)
        scalar = next((kind for kind in PYTHON_NUMBERS if annotations[name] is kind), None)
        parameters.append(Parameter(name, format, tensor, scalar, default, spec.kind is spec.KEYWORD_ONLY))
    name, fixed = function.__name__.strip("<>"), tuple(trace.fixed.items())
    declared, extents = distinct(trace.declared), tuple(trace.extents)
    doc, primal = function.__doc__, tuple(trace.primal)
    return Program(name, tuple(parameters), results, several, declared, extents, fixed, location, doc, primal)


def trace_function(function: object) -> Program:
    """The program that a function under `@sparse_kernel` describes."""
    if not inspect.isfunction(function):
        raise KernelError(
            f"@sparse_kernel goes on a Python function, and options go by name; it was given {function!r}"
        )
    trace = Trace()
    token = active_trace.set(trace)
    try:
        program = _program(function, trace, caller_location())
    finally:
        active_trace.reset(token)
        trace.frame = None
    _check_limits(program)
    for message, location in distinct(trace.warnings):
        warnings.warn_explicit(message, UserWarning, location.file, location.line, function.__module__ or "__main__")
    return program
