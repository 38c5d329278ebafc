"""Turning generated source into a function. Each body is compiled, or read from the disk cache, at its first launch."""

import hashlib
import linecache
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from numsparse.backend.numba.printer import PrintedModule
from numsparse.ir.statements import Procedure, user_functions
from numsparse.ir.types import Buffer, Use
from numsparse.ir.values import Var
from numsparse.runtime.jit.body import Body, Slot

Buffers = np.ndarray | tuple[np.ndarray, ...]  # the values of a dense result, or all arrays of a sparse one
HostFunction = Callable[..., tuple[Buffers, ...]]
_bodies: dict[Hashable, Body] = {}


class Loaded(NamedTuple):
    host: HostFunction
    bodies: dict[str, Body]


def _slot(var: Var) -> Slot:
    if isinstance(var.type, Buffer):
        return Slot(var.dtype, True, var.use is Use.OUTPUT, var.type.holds_indices)
    return Slot(var.dtype)


def _body(function: Callable[..., int], procedure: Procedure, printed: PrintedModule) -> Body:
    """Kernels and variants that share a loop share its machine code."""
    text, functions = printed.bodies[procedure.name], printed.module.functions
    slots = tuple(map(_slot, procedure.shared))
    called = set(user_functions(procedure.body)) if functions else ()
    linked = [(name, own.fingerprint) for own, name in functions.items() if own in called]
    if any(fingerprint is None for _, fingerprint in linked):
        return Body(function, slots, None)
    return _bodies.setdefault((text, slots, *linked), Body(function, slots, f"{text}{linked}"))


def load(printed: PrintedModule) -> Loaded:
    module, text = printed.module, printed.text
    filename = f"<numsparse {module.name} {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    scope: dict[str, Any] = {name: own.compiled for own, name in module.functions.items()} | {"__name__": __name__}
    exec(compile(text, filename, "exec"), scope)
    bodies = {body.name: _body(scope[body.name], body, printed) for body in module.bodies}
    scope.update(bodies)
    return Loaded(scope[module.name], bodies)
