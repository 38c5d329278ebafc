"""A stage as the source of a kernel.

SciPy drops the zeros that a sum or product gives, and a kernel keeps them. Dropping them all would stop the planner
from regrouping, and they rarely matter: only as stored zeros of the result, or as the NaN that they give beside an
infinity. So a kernel keeps them wherever its result would show that, and is written again, `exact`, if it does.
"""

import ast
import itertools
import re
from typing import NamedTuple

import numpy as np

from numsparse.lazy.forms import Subscripts
from numsparse.lazy.fusion import Stage
from numsparse.lazy.graphs import Entry, Graph
from numsparse.lazy.kinds import COMPILED_FORMATS, Kind

_NUMBER_TYPES = {"b": "bool", "i": "int", "u": "int", "f": "float", "c": "complex"}
_NAMES = {"sparse": "ABCDEFGH", "dense": "XYZUVW", "vector": "xyzuvw", "number": "abcdef", "index": "ijklmnpqrs"}
_TEMPORARY = re.compile(r"\bt\d+\b")
_LONGEST_INLINED = 60


class Source(NamedTuple):
    text: str
    parameters: tuple[int, ...]  # positions in the graph
    transposed: frozenset[int]  # the parameters in Fortran's order, of which it takes the transposes
    sizes: tuple[tuple[str, int, int | None], ...]  # an index, and the node and axis of that length; None for length 1
    may_hold_zeros: bool  # that SciPy would have dropped
    may_hold_nan: bool  # where SciPy had dropped a zero
    finite: tuple[int, ...]  # the parameters that must be, for it to give what SciPy does


def _annotation(kind: Kind) -> str:
    if not kind.ndim:
        return _NUMBER_TYPES[kind.dtype.kind]
    if not kind.format:
        return "ns.Dense"
    return f"ns.{kind.format.upper()}" if kind.format in COMPILED_FORMATS and kind.ndim == 2 else "ns.Sparse"


def _is_widened(dtype: np.dtype, to: np.dtype) -> bool:
    return dtype.kind in "iu" and to.kind in "iu" and dtype.itemsize < to.itemsize


class _Needs(NamedTuple):
    """What the reader of a node needs of its zeros."""

    pattern: bool  # they must be dropped as SciPy does
    shows_nan: bool  # a NaN here reaches the result
    is_multiplied: bool = False
    is_result: bool = False  # its pattern is the result's
    is_finite: bool = False  # it must be
    keeps_diagonals: bool = False  # DIA's zeros count, as they do in a product with a dense array


class _Writer:
    def __init__(self, graph: Graph, stage: Stage) -> None:
        self.graph, self.stage = graph, stage
        self.names = {
            family: (f"{letter}{turn or ''}" for turn, letter in itertools.product(range(99), letters))
            for family, letters in _NAMES.items()
        }
        self.parameters: dict[int, tuple[str, Kind]] = {}
        self.indices: dict[str, tuple[int, int | None]] = {}
        self.sized: set[str] = set()
        self.finite: set[int] = set()
        self.temporaries: dict[str, str] = {}
        self.values: dict[tuple[int, Subscripts], str] = {}
        self.has_compound = self.may_hold_zeros = self.may_hold_nan = False

    def index(self, position: int, axis: int | None) -> str:
        name = next(self.names["index"])
        self.indices[name] = position, axis
        return name

    def named(self, text: str) -> str:
        return self.temporaries.setdefault(text, f"t{len(self.temporaries)}")

    def parameter(self, position: int, kind: Kind, subscripts: Subscripts) -> str:
        if position not in self.parameters:
            family = "sparse" if kind.format else ("number", "vector", "dense")[min(kind.ndim, 2)]
            self.parameters[position] = next(self.names[family]), kind
        name = self.parameters[position][0]
        self.sized.update(subscripts)
        in_order = subscripts[::-1] if self.parameters[position][1].fortran else subscripts
        return f"{name}[{', '.join(in_order)}]" if kind.ndim else name

    def operands(self, entry: Entry, indices: dict[str, str], text: str, needs: _Needs) -> list[str]:
        formula, found = entry.form.formula, [""] * len(entry.operands)
        used = text + "".join(itertools.chain(*formula.reads))
        # Those that a subscript names come first.
        for number in sorted(range(len(found)), key=lambda number: "{" in "".join(formula.reads[number])):
            if f"{{{number}}}" in used:
                labels = formula.reads[number]
                self.has_compound |= any("{" in label for label in labels)
                subscripts = tuple(indices.get(label) or label.format(*found, **indices) for label in labels)
                position, kind = entry.operands[number], entry.form.operands[number]
                found[number] = self.read(position, kind, subscripts, needs)
                if position in self.stage.fused and _is_widened(kind.dtype, entry.form.result.dtype):
                    # A sum forms the products under it in its own dtype, and NumPy's have wrapped by then.
                    found[number] = self.named(f"ns.bitcast({found[number]}, np.{kind.dtype.name})")
        return found

    def is_result(self, format: str, position: int) -> bool:
        """Whether a node's entries are the result's, in the order of a format."""
        forms = {own: entry.form for own in self.stage.fused if (entry := self.graph.entries[own])}
        others = [form.formula for own, form in forms.items() if own != position]
        is_in_order = forms[self.stage.position].result.format.replace("coo", "csr") == format
        return is_in_order and all(other.text == "{0}" and other.reads == (other.axes,) for other in others)

    def read(self, position: int, kind: Kind, subscripts: Subscripts, needs: _Needs) -> str:
        entry = self.graph.entries[position]
        if not entry or position not in self.stage.fused:
            if needs.is_finite and kind.is_inexact and not (needs.keeps_diagonals and kind.format):
                self.finite.add(position)
            return self.parameter(position, kind, subscripts)
        form, formula, is_root = entry.form, entry.form.formula, position == self.stage.position
        indices = {label: f"({index})" for label, index in zip(formula.axes, subscripts, strict=True) if label}
        indices = {label: index[1:-1] if index[1:-1].isalnum() else index for label, index in indices.items()}
        for label, (operand, axis) in form.sources.items():
            if label not in indices:  # the same for each read, which makes them one expression
                made = self.values.get((position, (label, *subscripts))) or self.index(entry.operands[operand], axis)
                indices[label] = self.values[position, (label, *subscripts)] = made
        text = formula.on_diagonal if formula.on_diagonal and len(set(subscripts)) == 1 else formula.text
        is_banded = form.result.format == "dia"  # whose zeros are absent in any other format
        is_kept = is_banded and needs.keeps_diagonals
        drops = (formula.drops_zeros or is_banded) and bool(form.result.format) and not is_kept
        keeps_pattern = bool(form.result.format) and not drops
        hides_nan = formula.hides_nan or not form.result.is_inexact
        shows_nan = needs.shows_nan and not hides_nan
        multiplies = formula.multiplies and form.result.is_inexact
        inner = _Needs(
            formula.reads_pattern or (keeps_pattern and needs.pattern) or (multiplies and not shows_nan),
            shows_nan,
            multiplies or (keeps_pattern and needs.is_multiplied),
            keeps_pattern and needs.is_result,
            formula.needs_finite or (needs.is_finite and not hides_nan),
            is_kept or (multiplies and formula.drops_zeros and not form.result.format),
        )
        value = self.named(text.format(*self.operands(entry, indices, text, inner), **indices))
        if formula.stored_as and not self.is_result(formula.stored_as, position):
            value = self.named(f"ns.let(ns.{formula.stored_as.upper()}[{', '.join(subscripts)}], {value})")
        if drops and form.result.dtype == bool:
            return value if is_root else self.named(f"ns.select(True, {value})")
        if drops and (needs.pattern or (needs.is_multiplied and not needs.shows_nan)):
            return self.named(f"ns.select({value}, {value} != 0)")
        self.may_hold_zeros |= drops and needs.is_result
        self.may_hold_nan |= drops and needs.is_multiplied
        is_absent_in_places = not form.result.format and not form.is_dense
        return self.named(f"ns.filled({value})") if is_absent_in_places and not is_root else value

    def body(self, result: str) -> list[str]:
        """The statements, in which a value has a name only if it is long or is used twice."""
        uses = _TEMPORARY.findall(" ".join([*self.temporaries, result]))
        lines: list[str] = []
        texts: dict[str, str] = {}

        def spelled(text: str) -> str:
            return ast.unparse(ast.parse(_TEMPORARY.sub(lambda name: texts[name[0]], text)))

        for text, name in self.temporaries.items():
            whole = spelled(text)
            if name == result or (uses.count(name) == 1 and len(whole) <= _LONGEST_INLINED):
                texts[name] = f"({whole})"
            else:
                texts[name] = f"t{len(lines) + 1}"
                lines.append(f"{texts[name]} = {whole}")
        return [*lines, f"return {spelled(result)}"]


def kernel_source(graph: Graph, stage: Stage, exact: bool) -> Source:
    """A dense result lacks the axes that have no label, and one in Fortran's order is given as its transpose."""
    writer, root = _Writer(graph, stage), graph.entries[stage.position]
    assert isinstance(root, Entry)
    kind, labels = root.form.result, root.form.formula.axes
    axes = tuple(
        writer.index(stage.position, axis if label else None) if label or kind.format else "0"
        for axis, label in enumerate(labels)
    )
    is_sparse = bool(kind.format)
    keeps_zeros_out = is_sparse and exact and not root.form.formula.drops_zeros
    needs = _Needs(keeps_zeros_out, shows_nan=not exact, is_result=is_sparse)
    body = writer.body(writer.read(stage.position, kind, axes, needs))
    format = (kind.format.upper() if kind.ndim == 2 else "SparseVector") if is_sparse else "Dense"
    subscripts = ", ".join(index for index in (axes[::-1] if kind.fortran else axes) if index != "0")
    parameters = ", ".join(f"{name}: {_annotation(own)}" for name, own in writer.parameters.values())
    lines = [
        f'{", ".join(writer.indices)}{"," * (len(writer.indices) == 1)} = ns.indices("{" ".join(writer.indices)}")\n',
        "@ns.sparse_kernel",
        f"def fused({parameters}) -> ns.{f'{format}[{subscripts}]' if subscripts else 'Scalar'}:",
        *(f"    {line}" for line in body),
    ]
    sized = set() if writer.has_compound else writer.sized
    sizes = tuple((name, *source) for name, source in writer.indices.items() if name not in sized)
    text = "\n".join(lines if writer.indices else lines[1:])
    doubts = writer.may_hold_zeros, writer.may_hold_nan, tuple(writer.finite)
    transposed = frozenset(position for position, (_, own) in writer.parameters.items() if own.fortran)
    return Source(text, tuple(writer.parameters), transposed, sizes, *doubts)
