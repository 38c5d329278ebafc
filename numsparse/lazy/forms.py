"""An operation in index notation, for operands of given kinds.

A rule says what the operation computes. What it returns, and whether that is a view, is learnt by running it on
specimens, so that no table of ours has to follow SciPy's releases.
"""

import enum
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from numsparse.lazy.kinds import Kind, Shape, Value, kind_of
from numsparse.lazy.memory import buffers, overlaps
from numsparse.lazy.specimens import is_untidy, specimen

LABELS = "abcdefghijklmnopqrstuvwxyz"
Subscripts = tuple[str, ...]


class NotCompiledError(Exception):
    """Why an operation runs in NumPy or SciPy."""

    def __init__(self, reason: str = "") -> None:
        self.reason = reason


class NoGainError(NotCompiledError):
    """No kernel would do better, so `strict` lets it pass. Without a reason it is not worth a line in `explain`."""


class SpecimenError(NoGainError):
    """The operation raises for specimens. That may depend on their numbers, so it is not remembered."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotCompiledError(otherwise)


def pays(condition: object, otherwise: str = "") -> None:
    if not condition:
        raise NoGainError(otherwise)


def require_dense(*operands: object) -> None:
    require(not any(isinstance(kind, Kind) and kind.format for kind in operands), "NumPy is given a sparse array")


class Work(enum.Enum):
    FREE = "another way to read its operand"
    MAP = "one value from one value of each operand"
    REDUCTION = "a reduction of values that are each read once"
    PRODUCT = "a contraction that reads values many times"
    GATHER = "a choice of places"


@dataclass(frozen=True)
class Formula:
    """What a rule gives. In `text`, {0} is the first operand and {a} the index labelled a.

    A subscript is a label, "0", or text like the formula's. The result's axis has the label "" if its length is 1.
    """

    text: str
    axes: Subscripts
    reads: tuple[Subscripts, ...]
    work: Work
    _: KW_ONLY
    lengths: tuple[tuple[str, int], ...] = ()  # labels whose length is an operand, or that of one, by position
    on_diagonal: str = ""  # the text where both subscripts are equal, if there is nothing elsewhere
    keeps_diagonal: bool = False  # of operands that are all diagonal, or numbers
    drops_zeros: bool = False  # SciPy stores none in the result
    multiplies: bool = False  # so a stored zero differs from an absent one, beside an infinity
    needs_finite: bool = False  # else SciPy gives another result, as when it multiplies an infinity by an absent entry
    hides_nan: bool = False
    reads_pattern: bool = False
    samples: tuple[int, ...] = ()  # the operands of which only a few places are read
    only_fused: bool = False  # alone, it is as fast without a kernel
    least_threads: int = 1  # with fewer, a kernel for it alone loses to SciPy on many entries
    is_dot: bool = False  # NumPy leaves it to BLAS
    is_extreme: bool = False  # `max` or its kin, which NumPy has in lanes
    is_kron: bool = False  # of its first two operands
    never_fused: bool = False  # NumPy has it in lanes, and kernels don't
    binds_axes: bool = False  # the text defines the result's indices, so no other subscripts can take their place
    stored_as: str = ""  # the format in which its entries come in order; transposing that beats sorting them
    is_sweep: bool = False  # so its readers have nothing to fuse
    gives_up: bool = False  # by a result that is not finite; SciPy may then raise, or give another
    admits: Callable[[Sequence[Value]], object] | None = None  # whether it holds for the numbers among the operands


@dataclass(frozen=True, eq=False)
class Form:
    """A formula with the kinds that it is for. `run` is the operation itself, on real operands."""

    name: str
    formula: Formula
    operands: tuple[Kind, ...]
    result: Kind
    run: Callable[..., Value]
    is_view: bool
    is_identity: bool  # it returns its first operand
    tidies: tuple[int, ...]  # the operands that SciPy sorts in place
    is_flagged: bool  # SciPy notes in the result that it is tidy
    is_dense: bool  # no operand is sparse, nor the result
    spreads: bool  # the result may be far larger than any operand
    sources: dict[str, tuple[int, int | None]]  # the operand, and its axis unless it is a number, that sizes each label
    shape: Callable[[Sequence[Value]], Shape | None]  # the result's; None if those of the operands disagree
    passes_spread: bool  # the result is as large as an operand that spreads


def cast(text: str, kind: Kind, dtype: np.dtype) -> str:
    """An operand in a dtype. A number adapts to its partner by itself."""
    return text if kind.dtype == dtype or not kind.ndim else f"ns.cast({text}, np.{dtype.name})"


def summed(text: str, labels: Sequence[str], dtype: np.dtype) -> str:
    """The sum over labels in the dtype of its terms, which a kernel would otherwise widen."""
    exact = f", dtype=np.{dtype.name}" if dtype.kind in "biu" else ""
    return f"ns.sum({text}, over={listed(labels)}{exact})" if labels else text


def listed(labels: Sequence[str]) -> str:
    return "(" + ", ".join(f"{{{label}}}" for label in labels) + ")"


def _length(position: int, axis: int | None) -> str:
    return f"int(operands[{position}])" if axis is None else f"operands[{position}].shape[{axis}]"


def new_form(
    name: str, run: Callable[..., Value], rule: Callable[[Kind], Formula], kinds: Sequence[Kind], given: Sequence[Value]
) -> Form:
    """The form of an operation on operands like those `given`."""
    if not kinds:
        raise NoGainError
    specimens = list(map(specimen, kinds, given))
    try:
        with np.errstate(all="ignore"):
            outcome = run(*specimens)
    except Exception as error:
        raise SpecimenError(f"it may raise {type(error).__name__}") from None
    tidied = [n for n, kind in enumerate(kinds) if kind.untidy and not is_untidy(specimens[n])]
    result = kind_of(outcome)
    if result is None:
        raise NotCompiledError(f"kernels don't give its result, {getattr(outcome, 'dtype', type(outcome).__name__)}")
    formula = rule(result)
    require(len(formula.axes) == result.ndim, "its result has an unusual shape")
    has_blocks = any(kind.format == "bsr" for kind in kinds)
    if has_blocks and (result.format or formula.reads_pattern):
        raise NoGainError("SciPy works on whole blocks, with the zeros in them")

    repeating = [kind.dtype for n, kind in enumerate(kinds) if kind.untidy and n not in tidied]
    if any(dtype.kind in "biu" and dtype.itemsize < 4 for dtype in repeating):
        raise NoGainError("SciPy has several ways to add up repeated truth values or narrow integers")

    sources: dict[str, tuple[int, int | None]] = {
        label: (position, 0 if kinds[position].ndim else None) for label, position in formula.lengths
    }
    tests = ["True"]
    for position, read in enumerate(formula.reads):
        for axis, label in enumerate(read):
            if label.isalpha():
                first, its_axis = sources.setdefault(label, (position, axis))
                if (first, its_axis) != (position, axis) and its_axis is not None:
                    tests.append(f"{_length(first, its_axis)} == {_length(position, axis)}")
    lengths = "".join(f"{_length(*sources[label]) if label else 1}, " for label in formula.axes)
    untidy = bool(result.format) and not formula.drops_zeros and is_untidy(outcome)
    all_diagonal = all(kind.diagonal or not kind.ndim for kind in kinds)
    diagonal = bool(result.format) and (bool(formula.on_diagonal) or (formula.keeps_diagonal and all_diagonal))
    labelled = set(filter(None, formula.axes))
    spreads = formula.work in (Work.MAP, Work.PRODUCT) and not any(map(labelled.issubset, formula.reads))
    values = buffers(outcome.data if result.format else outcome)  # shared coordinates make no view
    return Form(
        name,
        formula,
        tuple(kinds),
        result.with_shape((2,) * result.ndim, untidy, diagonal),
        run,
        is_view=any(overlaps(values, buffers(operand)) for operand in specimens),
        is_identity=bool(result.ndim) and outcome is specimens[0],
        tidies=tuple(tidied),
        is_flagged=result.format == "coo" and outcome.has_canonical_format,
        is_dense=not any(kind.format for kind in (result, *kinds)),
        spreads=spreads and result.ndim > 1,
        sources=sources,
        shape=eval(f"lambda operands: ({lengths}) if {' and '.join(tests)} else None"),  # a loop takes thrice as long
        passes_spread=formula.work in (Work.FREE, Work.MAP) and result.ndim > 1,
    )
