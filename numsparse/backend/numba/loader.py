"""Turning generated source into a function. Each body is compiled, or read from the disk cache, at its first launch."""

from __future__ import annotations

import hashlib
import linecache
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numsparse.backend.numba.printer import print_module
from numsparse.ir.statements import Procedure
from numsparse.ir.values import Kind
from numsparse.lower.host import Module
from numsparse.runtime.jit.body import Body, Slot

_bodies: dict[tuple[Any, ...], Body] = {}


@dataclass(frozen=True)
class PrintedModule:
    """A generated module as text, with the IR that it was printed from."""

    text: str
    bodies: Mapping[str, str]
    module: Module

    @staticmethod
    def of(module: Module) -> PrintedModule:
        return PrintedModule(*print_module(module), module)


def slots_of(body: Procedure) -> tuple[Slot, ...]:
    """The types of a body's shared arguments."""
    return tuple(Slot(var.dtype, var.is_buffer, var.kind is Kind.OUTPUT, var.holds_indices) for var in body.shared)


def _body(function: Any, procedure: Procedure, source: PrintedModule) -> Body:
    """Kernels and variants that share a loop share its machine code."""
    text, slots = source.bodies[procedure.name], slots_of(procedure)
    words = set(re.findall(r"\w+", text))
    linked = [(name, own.fingerprint) for name, own in source.module.functions.items() if name in words]
    if any(fingerprint is None for _, fingerprint in linked):
        return Body(function, slots, None)
    return _bodies.setdefault((text, slots, *linked), Body(function, slots, f"{text}{linked}"))


def load(source: PrintedModule) -> Callable[..., Any]:
    """The driver of a generated module."""
    module = source.module
    filename = f"<numsparse {module.driver.name} {hashlib.sha256(source.text.encode()).hexdigest()[:8]}>"
    linecache.cache[filename] = (len(source.text), None, source.text.splitlines(keepends=True), filename)
    compiled: dict[str, Any] = {"__name__": __name__} | {name: own.compiled for name, own in module.functions.items()}
    exec(compile(source.text, filename, "exec"), compiled)
    compiled.update({body.name: _body(compiled[body.name], body, source) for body in module.bodies})
    return compiled[module.driver.name]
