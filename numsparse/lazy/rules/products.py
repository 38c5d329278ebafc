"""Matrix products and `np.einsum`."""

import operator
from dataclasses import replace

import numpy as np

from numsparse.einsum import parse_subscripts
from numsparse.lazy.forms import LABELS, Formula, NotCompiledError, Work, cast, require, require_dense, summed
from numsparse.lazy.kinds import Kind
from numsparse.lazy.tables import rule


def _contraction(result: Kind, operands: list[Kind], reads: list[tuple[str, ...]], axes: tuple[str, ...]) -> Formula:
    labels = dict.fromkeys(label for read in reads for label in read)
    inner = [label for label in labels if label not in axes]
    factors = " * ".join(cast(f"{{{n}}}", kind, result.dtype) for n, kind in enumerate(operands))
    # With vectors alone, or sparse operands, only the vector is read many times.
    repeats = sum(not labels.keys() <= set(read) for read in reads)
    work = Work.MAP if not inner else Work.PRODUCT if repeats else Work.REDUCTION
    return Formula(
        summed(factors, inner, result.dtype),
        axes,
        tuple(reads),
        work,
        keeps_diagonal=True,
        drops_zeros=True,
        multiplies=any(kind.format for kind in operands),
    )


@rule(operator.matmul, "dot")
def product(result: Kind, first: Kind, second: Kind) -> Formula:
    require(first.ndim in (1, 2) and second.ndim in (1, 2), "an operand is neither a vector nor a matrix")
    reads = [("a", "b")[2 - first.ndim :], ("b", "c")[: second.ndim]]
    axes = (*reads[0][:-1], *reads[1][1:])
    if first.diagonal or second.diagonal:  # it scales rows or columns
        kept = {"b": "a"} if first.diagonal else {"b": "c"}
        reads = [tuple(kept.get(label, label) for label in read) for read in reads]
        if first.diagonal and second.diagonal:
            reads[1] = ("a", "c")
    if result.ndim > len(axes):  # np.matrix makes a row of a vector
        axes = ("", *axes)
    formula = _contraction(result, [first, second], reads, axes)
    streams = result.ndim == 1 and "coo" in (first.format, second.format)
    formula = replace(formula, needs_finite="dia" in (first.format, second.format) and not result.format)
    return replace(formula, is_dot=not axes and result.is_inexact, least_threads=2 if streams else 1)


@rule(np.matmul, np.dot)
def _dense_product(result: Kind, first: Kind, second: Kind) -> Formula:
    require_dense(first, second)
    return product(result, first, second)


@rule(np.einsum)
def _einsum(result: Kind, subscripts: str, *operands: Kind, optimize: object = False) -> Formula:
    require(isinstance(subscripts, str) and all(kind.ndim and not kind.format for kind in operands), "its form is rare")
    try:
        inputs, output = parse_subscripts(subscripts, tuple(kind.ndim for kind in operands))
    except ValueError:
        raise NotCompiledError("its form is rare") from None
    named = dict(zip(dict.fromkeys(label for read in inputs for label in read), LABELS, strict=False))
    reads = [tuple(named[label] for label in read) for read in inputs]
    return _contraction(result, list(operands), reads, tuple(named[label] for label in output))
