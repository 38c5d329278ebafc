"""Holding one random kernel against the reference, in values and in pattern."""

import contextlib
import warnings

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from support.forcing import as_lying, forced
from support.random_kernels import PRELUDE
from support.unjitted import unjitted

_SCOPE = {}


def stored_pattern(result):
    """The stored coordinates, which must be sorted and distinct."""
    matrix = result if sp.issparse(result) else result.to_scipy()
    if matrix.format == "bsr":
        assert matrix.copy().sorted_indices().indices.tolist() == matrix.indices.tolist()
        return np.argwhere(matrix.toarray()).tolist()  # its zeros are only fill
    if matrix.format == "dia":
        return np.argwhere(matrix.toarray()).tolist()
    if isinstance(result, ns.Tensor) and not result.format.has_fill:
        return [array.tolist() for array in result.packed.arrays]
    return [array.tolist() for array in (matrix.coords if matrix.format == "coo" else (matrix.indptr, matrix.indices))]


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if hasattr(found, "toarray"):
        assert stored_pattern(found) == stored_pattern(expected)
        found, expected = found.toarray(), expected.toarray()
    if found.dtype.kind in "fc":
        # Factoring may turn inf into NaN, where a sum is multiplied by an infinity.
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(found), finite)
        rtol, atol = {"e": (2e-3, 1e-9), "F": (1e-5, 1e-5)}.get(found.dtype.char, (1e-5, 1e-9))  # complex signs round
        np.testing.assert_allclose(found[finite], expected[finite], rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(found, expected)


def bits(result):
    """The values of a result, in which all NaNs are alike."""
    if isinstance(result, tuple):
        return tuple(map(bits, result))
    values = result.packed.values if isinstance(result, ns.Tensor) else result.data if sp.issparse(result) else result
    return np.where(values == values, values, np.nan if values.dtype.kind in "fc" else values).tobytes()


def _values(holder):
    return holder.data if sp.issparse(holder) else holder


def call_with_outs(kernel, arguments, sizes, results):
    """Call again, writing over a copy of an argument that is like a result, or else over a spoilt copy of that."""
    arguments, outs = dict(arguments), []
    for result in results if isinstance(results, tuple) else (results,):
        if not (isinstance(result, np.ndarray) or getattr(result, "format", None) in ("csr", "csc", "coo")):
            outs.append(None)
            continue
        out = result.copy()
        _values(out)[...] = 7
        for name, own in arguments.items():
            alike = type(own) is type(result) and (own.shape, own.dtype) == (result.shape, result.dtype)
            alike = alike and (not sp.issparse(own) or stored_pattern(own) == stored_pattern(result))
            if alike and not any(own is used for used in outs):
                arguments[name] = out = own.copy()
                break
        outs.append(out)
    return kernel(**arguments, sizes=sizes, out=tuple(outs))


def kernel_of(case):
    if not _SCOPE:
        exec(PRELUDE, _SCOPE)
    scope = dict(_SCOPE)
    exec(case.source, scope)
    return ns.sparse_kernel(scope["kernel"], **case.options)


def check(case, jitted=False):
    """Whether the kernel was accepted. It raises, with the case's text, if the kernel and the reference disagree."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return _check(case, jitted)
        except Exception as error:
            error.add_note(f"\n{case}")
            raise


def _check(case, jitted):
    try:
        with forced(case.knobs, jitted):
            kernel = kernel_of(case)
        sizes = {name: size for name, size in case.sizes.items() if name in kernel.variants.rules.names}
        expected = kernel.reference(**case.arguments, sizes=sizes)
    except (ns.KernelError, ns.ShapeError):
        return False
    except TypeError as error:
        if any(words in str(error) for words in ("not defined for", "real values", "not fit", "can't compile")):
            return False
        raise
    owed = kernel.caller.widths._owed
    kernel.caller.widths.has_met_one = True  # so that the call's own widths are not the first
    with forced(case.knobs, jitted), contextlib.nullcontext() if jitted else unjitted(case.knobs.get("workers")):
        arguments = as_lying(case.arguments, case.knobs)
        calls = [kernel(**arguments, sizes=sizes)]
        if case.knobs.get("again") or owed:  # the loops for any width, and then those for these
            calls.append(kernel(**arguments, sizes=sizes))
        if case.knobs.get("again"):
            calls.append(call_with_outs(kernel, case.arguments, sizes, calls[0]))
    assert all(bits(calls[0]) == bits(found) for found in calls[1:]), "a second call gives other bits"
    for found in calls:
        for pair in zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]:
            assert_same(*pair)
    return True
