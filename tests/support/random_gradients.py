"""Holding the gradient of a random kernel against central differences, and its loops against the reference."""

import contextlib
import re
import warnings

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from support.forcing import forced
from support.random_check import kernel_of, stored_pattern
from support.unjitted import unjitted

_STEP = 1e-6


def _dense(value):
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def _is_float(value):
    return isinstance(value, float) or getattr(value, "dtype", np.dtype(int)).kind == "f"


def _like(value, values):
    """An operand with the nonzero entries of `value`, in its format, and these values there."""
    if not hasattr(value, "toarray"):
        return values if np.ndim(value) else float(values)
    listed = sp.coo_array(np.where(_dense(value) != 0, values, 0))
    if isinstance(value, ns.Tensor):
        return ns.tensor(listed, value.format)
    return listed.tobsr(value.blocksize) if value.format == "bsr" else listed.asformat(value.format)


def _generic(value, rng):
    """With values that tie with nothing."""
    shape = _dense(value).shape
    return _like(value, rng.uniform(0.3, 2, shape) * rng.choice([-1, 1, 1], shape))


def _listed(results):
    return results if isinstance(results, tuple) else (results,)


def assert_gradients(kernel, arguments, wrt, sizes=None, running=contextlib.nullcontext, seed=0):
    """Whether the kernel is smooth enough there to tell. Gives the gradient kernel and all its arguments if so."""
    rng = np.random.default_rng(seed)
    results = _listed(kernel.reference(**arguments, sizes=sizes))
    cotangents = [_generic(result, rng) for result in results]
    direction = {name: _dense(_generic(arguments[name], rng)) for name in wrt}

    def loss(step):
        moved = {name: _like(arguments[name], _dense(arguments[name]) + step * direction[name]) for name in wrt}
        found = _listed(kernel.reference(**arguments | moved, sizes=sizes))
        return sum((_dense(own) * _dense(weights)).sum() for own, weights in zip(found, cotangents, strict=True))

    low, middle, high = map(loss, (-_STEP, 0, _STEP))
    slope, noise = (high - low) / (2 * _STEP), 1e-8 * (1 + abs(middle))
    if not abs(high - 2 * middle + low) / _STEP <= 1e-4 * abs(slope) + noise:
        return None
    with running():
        vjp = kernel.vjp(tuple(wrt))
        names = [parameter.name for parameter in vjp.program.parameters if parameter.name not in arguments]
        given = arguments | dict(zip(names, cotangents, strict=True))
        gradients, expected = vjp(**given, sizes=sizes), vjp.reference(**given, sizes=sizes)
    total = 0
    for name, found, right in zip(wrt, gradients, expected, strict=True):
        np.testing.assert_allclose(_dense(found), _dense(right), rtol=1e-7, atol=noise)
        total += (_dense(found) * direction[name]).sum()
        if sp.issparse(arguments[name]) and arguments[name].format in ("csr", "csc", "coo"):
            assert found.format == arguments[name].format and stored_pattern(found) == stored_pattern(arguments[name])
    np.testing.assert_allclose(total, slope, rtol=1e-4, atol=10 * noise)
    return vjp, given


def check(case, jitted=False):
    """Whether the kernel was accepted, and has a gradient."""

    @contextlib.contextmanager
    def running():
        with forced(case.knobs, jitted), contextlib.nullcontext() if jitted else unjitted(case.knobs.get("workers")):
            yield

    rng = np.random.default_rng(0)
    wrt = [name for name, value in case.arguments.items() if _is_float(value)]
    if not wrt or any(np.iscomplexobj(value) for value in case.arguments.values()) or "np.float32" in case.source:
        return False
    arguments = case.arguments | {name: _generic(case.arguments[name], rng) for name in wrt}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            kernel = kernel_of(case)
            sizes = {name: size for name, size in case.sizes.items() if name in kernel.variants.rules.names}
            kernel.reference(**arguments, sizes=sizes)
        except (ns.KernelError, ValueError, TypeError, IndexError):
            return False
        wrt = [own.name for own in kernel.program.parameters if own.name in wrt and (own.tensor or not own.format)]
        try:
            return bool(wrt and assert_gradients(kernel, arguments, wrt, sizes, running))
        except Exception as error:
            if isinstance(error, ns.KernelError) and re.search("has no derivative|a gradient only if", str(error)):
                return False
            error.add_note(f"\n{case.source}{case.knobs}")
            raise
