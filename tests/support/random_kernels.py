"""Drawing a random kernel with its options and data, as source text that a failure can print.

Values are small integers and all but the outermost function is exact, so that rounding never decides a comparison.
Each list of choices starts with its simplest, which is what a failure shrinks to.
"""

import functools
import itertools
import math
import re

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

import numsparse as ns
from numsparse.plan.options import CHOICES
from support.cases import Case
from support.choices import Seeded, Shrinkable
from support.forcing import draw_knobs
from support.random_solvers import SolverForms

PRELUDE = """
import numpy as np
import numsparse as ns
from numsparse import *
from builtins import all, any, max, min, sum
i, j, k, l, p, q = ns.indices("i j k l p q")

@ns.elementwise(derivative=(lambda v, w: 1.0 * (abs(v) > 1), lambda v, w: -1.0 * (abs(v) > 1)))
def shrink(v, w):
    if abs(v) <= 1:
        return 0.0
    return 1.0 * v - w

@ns.elementwise
def joined(a, b):
    return a + b + 1
"""
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f4", "f8", "c8", "c16"]

THEMES = ["products", "tuned", "affine", "language", "textbook", "solvers"] * 2
THEMES += ["gathers", "dense", "everything", "costly"]
_FREE_BLAS = dict.fromkeys(("launch", "blas_start", "blas_matrix", "blas_term", "blas_read", "blas_write"), 0.0)
# The outlines of the theme "tuned", which free drawing would seldom hit. Each format with indices becomes an operand.
OUTLINES = [
    ("Dense[i]", "CSR[ij] * Dense[j]"),
    ("Scalar", "CSR[ij]"),
    ("Dense[i, k]", "CSR[ij] * Dense[jk]"),
    ("Dense[i, k]", "CSC[ij] * Dense[jk]"),
    ("Dense[i, k]", "COO[ij] * Dense[jk]"),
    ("CSR[i, j]", "CSR[ij] * Dense[ik] * Dense[jk]"),
    ("Dense[i, k]", "CSF[ijl] * Dense[jk] * Dense[lk]"),
    ("Dense[k]", "Dense[ik] * Dense[i]"),
    ("CSR[i, k]", "CSR[ik] + CSR[ik]"),
    ("CSR[i, k]", "CSR[ik] - CSR[ik]"),
    ("CSR[i, k]", "CSR[ik] * CSR[ik]"),
    ("CSR[i, k]", "CSR[ij] * CSR[jk]"),
    ("DCSR[i, k]", "DCSR[ij] * CSR[jk]"),
    ("Dense[i]", "CSR[ik] * CSR[ij] * CSR[jk]"),
]
# Those of the theme "costly". Their functions are not exact, so no sum of them runs in 32 bits.
COSTLY_OUTLINES = [
    ("Dense[i, k]", "np.tanh(CSR[ik] / 2)"),
    ("Dense[k, i]", "np.sin(CSR[ik] / 2) * Dense[k]"),
    ("Dense[i, k]", "np.tanh(ns.cast(CSR[ij], float)) * Dense[jk]"),
    ("Dense[k]", "np.expm1(ns.cast(CSR[ik], float) / 4) * Dense[i]"),
    ("CSR[i, k]", "np.tanh(CSR[ik] * Dense[k] / 2)"),
]


class Drawing(SolverForms):
    def __init__(self, choices, theme):
        self.theme = theme
        self.choices, self.pick, self.chance, self.some = choices, choices.pick, choices.chance, choices.some
        pick = self.pick
        self.affine, self.language = theme in ("affine", "everything"), theme in ("language", "gathers", "everything")
        self.tuned, self.gathers = theme in ("tuned", "costly"), theme == "gathers"
        self.solvers, self.states, self.serial = theme == "solvers", {}, itertools.count()
        if self.solvers:
            self.affine, self.language = self.chance(0.3), self.chance(0.5)
        square = pick([None, None if not self.solvers else 5, pick([2, 4, 6])])
        drawn = {x: pick([1, 2, 3, 4, 4, 5, 6, 6]) * (not self.chance(0.02)) for x in "ijkl"}
        self.sizes = {x: square or size for x, size in drawn.items()}
        width = pick([7, 8, 9, 11, 17])
        if self.chance(0.7 if self.tuned else 0.15):
            self.sizes["k"] = width
        self.sizes |= {"p": pick([1, 2, 3]), "q": pick([2, 3])}
        self.dtypes = pick([["f8"], ["f8"], ["f8"], ["f4"], ["i8"], ["f8", "i4", "f4"], [pick(DTYPES)], DTYPES])
        self.dense_share = pick([0.7, 0.3, 0.3, 0.1])
        floats = pick([["f8"], ["f4"], ["f8"], ["f4"], ["f4"], ["c8"], self.dtypes])
        if theme in ("tuned", "costly", "dense"):
            self.dtypes = floats
        self.parameters, self.arguments, self.shapes, self.lines = {}, {}, {}, []

    def format(self, shape):
        pick, rank = self.pick, len(shape)
        if not self.chance(1 - self.dense_share):
            return "Dense"
        if self.chance(0.2):
            levels = [pick(["dense", "compressed", "compressed", "loose_compressed", "compressed(nonordered)"])]
            for _ in shape[1:]:
                below = ["singleton"] if levels[-1] not in ("dense",) else []
                levels.append(pick(["dense", "compressed", "loose_compressed", *below]))
            return f"Format({', '.join(map(repr, levels))}, order={tuple(self.some(range(rank), rank, rank))})"
        if rank == 2 and self.chance(0.2):
            if kind := pick(["", "DIA", "SELL"]):
                return kind
            return f"BSR({', '.join(str(pick([d for d in (1, 2, 3) if side % d == 0])) for side in shape)})"
        return pick(
            {1: ["SparseVector"], 2: ["CSR", "CSR", "CSR", "CSC", "COO", "DCSR", "DCSC"]}.get(rank, ["CSF", "COO"])
        )

    def values(self, shape, dtype):
        values = self.choices.array([1, 2, 0, 3] if dtype[0] == "u" else [1, 2, 0, 3, -1, -2, -3], shape)
        return (values + 1j * self.choices.array([0, 1, -1], shape) if dtype[0] == "c" else values).astype(dtype)

    def sparse_data(self, shape, dtype):
        """Unsorted coordinates, with duplicates and stored zeros."""
        density = self.pick([0.1, 0.3, 0.6, 1, 1.5, 3] if self.tuned else [0, 0.1, 0.3, 0.3, 0.6, 1.5])
        count = (round(math.prod(shape) * density) + self.chance(0.2)) * bool(math.prod(shape))
        width = self.pick(["i4", "i4", "i8"])
        coords = np.unravel_index(self.choices.array(range(math.prod(shape)), count).astype(int), shape)
        return sp.coo_array((self.values(count, dtype), tuple(c.astype(width) for c in coords)), shape=shape)

    def untidy_rows(self, data, name):
        major, minor = data.coords[:: 1 if name == "CSR" else -1]
        order = np.argsort(major, kind="stable")
        pos = np.searchsorted(major[order], np.arange(data.shape[name == "CSC"] + 1)).astype(minor.dtype)
        return getattr(sp, f"{name.lower()}_array")((data.data[order], minor[order], pos), shape=data.shape)

    def untidy_diagonals(self, matrix):
        """In another order, wider than they need be, beside one that misses the matrix, and with padding that shows."""
        offsets = np.append(matrix.offsets, matrix.shape[1])
        data = np.pad(matrix.data, [(0, 1), (0, self.pick([0, 1, 7]))])
        rows = (columns := np.arange(data.shape[1])) - offsets[:, None]
        data[(rows < 0) | (rows >= matrix.shape[0]) | (columns >= matrix.shape[1])] = 7
        order = np.roll(np.arange(len(offsets)), self.pick([0, 1, 2]))
        return sp.dia_array((data[order], offsets[order]), shape=matrix.shape)

    def argument(self, shape, name, dtype):
        format = eval(name, vars(ns))
        if not name.startswith("BSR") and self.chance(0.15 if self.affine else 0.03):
            steps = [self.pick([1, 1, 2, 3, -1, -2]) for _ in shape]
            whole = tuple(side * abs(step) + 3 for side, step in zip(shape, steps, strict=True))
            data = self.values(whole, dtype) if name == "Dense" else self.sparse_data(whole, dtype)
            return ns.tensor(data, format)[tuple(slice(None, None, step) for step in steps)][
                tuple(slice(1, side + 1) for side in shape)
            ]
        if name == "Dense":
            values = self.values(shape, dtype)
            if self.chance(0.1) and dtype[0] == "f" and values.size:
                values.flat[self.choices.below(values.size)] = np.nan
            return values
        data = self.sparse_data(shape, dtype)
        if name in ("CSR", "CSC", "COO", "SparseVector") and self.chance(0.7):
            if self.chance(0.6):
                return ns.tensor(data, format).to_scipy()
            return self.untidy_rows(data, name) if name in ("CSR", "CSC") else data
        held = ns.tensor(data, format)
        if name == "DIA" and self.chance(0.7):
            return self.untidy_diagonals(held.to_scipy())
        return held.to_scipy() if name.startswith("BSR") else held

    def tensor(self, shape):
        known = [name for name, other in self.shapes.items() if other == shape]
        if (states := [name for name, other in self.states.items() if other == shape]) and self.chance(0.5):
            return self.pick(states)
        return self.pick(known) if self.chance(0.3) and known else self.new_tensor(shape, self.format(shape))

    def new_tensor(self, shape, format):
        name = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"[len(self.shapes) % 26] * (1 + len(self.shapes) // 26)
        self.shapes[name], self.parameters[name] = shape, format
        self.arguments[name] = self.argument(shape, format, self.pick(self.dtypes))
        return name

    def scalar(self, kind, value):
        name = f"s{len(self.parameters)}"
        self.parameters[name], self.arguments[name] = kind, value
        return name

    def keys(self, indices, values):
        """A read of a new array of integers."""
        name, keys = f"g{len(self.parameters)}", self.choices.array(values, [self.sizes[x] for x in indices])
        keys = np.sort(keys) if self.chance(0.2) else keys
        self.parameters[name], self.arguments[name] = "Dense", keys.astype(self.pick(["i8", "i4", "i8", "i1", "u4"]))
        return f"{name}[{', '.join(indices)}]"

    def join(self, pool):
        """An equality that an inverse can solve."""
        x, *others = self.some(pool, 2, 3)
        values = self.pick([range(4), range(-1, 7), [0, 2**40, -(2**62), 7, 2**40 + 1]])
        value = self.pick([lambda: x, lambda: x, lambda: self.keys([x], values), lambda: f"{x} // 2"])()
        return f"({self.keys(others or [x], values)}{self.pick(['', '', ' + 1'])} == {value})"

    def subscript(self, index, pool, padded):
        """The text of a subscript and the length of an axis that suits it."""
        if self.language and self.chance(0.45 if self.gathers else 0.04):
            length = self.choices.between(1, 5)
            if self.chance(0.1):
                return f"2 * {self.keys([index], range(length))} + {self.keys([self.pick(pool)], [0, 1])}", 2 * length
            indices = dict.fromkeys([index, *self.some(pool, 0, 1)] if self.chance(0.2) else [index])
            return self.keys(indices, range(-padded, length + padded)), length
        if not (self.affine and self.chance(0.55)):
            return index, self.sizes[index]
        others = self.some([x for x in pool if x != index and (x in "pq" or self.chance(0.2))], 0, 2)
        terms = [(x, self.pick([1, 1, 1, 1, 2, 3, -1, -2])) for x in [index] * self.chance(0.93) + others]
        reaches = [scale * max(self.sizes[x] - 1, 0) for x, scale in terms]
        shift = self.choices.between(-2 * padded, 2)
        constant = shift - sum(min(reach, 0) for reach in reaches)
        if len(terms) == 1 and terms[0][1] == 1 and constant == 0:
            return terms[0][0], self.sizes[terms[0][0]]
        offset = self.scalar("int", constant) if self.chance(0.15) else str(constant)
        length = shift + sum(map(abs, reaches)) + 1 + self.choices.between(-2 * padded, 2)
        terms = [(x, self.coefficient(scale, pool) if self.solvers else scale) for x, scale in terms]
        return " + ".join([*(f"{scale} * {x}" for x, scale in terms), offset]), max(length, 1)

    def read(self, pool):
        indices = self.some(pool, 1 + self.chance(0.6), 2 + self.chance(0.25))
        if self.affine and self.chance(0.08):
            indices.append(indices[0])
        padded = (self.affine or self.gathers) and self.chance(0.25)
        texts, shape = zip(*(self.subscript(index, pool, padded) for index in indices), strict=True)
        name = self.tensor(shape)
        return f"{f'ns.pad({name})' if padded else name}[{', '.join(texts)}]"

    def condition(self, pool, depth):
        if self.gathers and self.chance(0.5):
            return self.join(pool) if self.chance(0.7) else f"({self.join(pool)} & {self.condition(pool, depth - 1)})"
        pick, (x, y) = self.pick, (self.pick(pool), self.pick(pool))
        near = f"({x} // 2 == {y} // 2)" if x < y else f"(abs({x} - {y}) <= 1)"
        return pick(
            [
                lambda: f"ns.stored({self.read(pool)})",
                lambda: f"ns.stored({self.read(pool)})",
                lambda: f"~ns.stored({self.read(pool)})",
                lambda: f"({self.expr(pool, depth - 1)} {pick(['>', '<=', '!=', '=='])} {pick([0, 1])})",
                lambda: (
                    f"({pick([1, 1, 2, -1])} * {x} {pick(['<', '<=', '>', '>=', '==', '!='])} {y} + {pick([0, 0, 1, -1])})"
                ),
                lambda: pick([near, f"(abs({x} - {y}) <= {self.scalar('int', 2)})"]),
                lambda: f"(ns.cast({self.read(pool)} == 1, np.int32) == {x})",
                lambda: f"({self.condition(pool, depth - 1)} {pick('&&|')} {self.condition(pool, depth - 1)})",
            ][: 8 if depth > 0 else 3]
        )()

    def reduction(self, pool, depth):
        pick = self.pick
        over = self.some("ijkl" + "pqpq" * self.affine, 1, 1 + self.chance(0.3))
        over = list(dict.fromkeys(over))
        inner = list(dict.fromkeys([*self.some(pool, 0, 2), *over]))
        body, names = self.expr(inner, depth - 1), f"({', '.join(over)},)"
        kinds = ["sum", "sum", "max", "min", "any", "all", "argmax", "argmin", "prod", "reduce"]
        kind = pick(kinds if self.language else ["sum", "sum", "max"] if self.affine else ["sum"])
        where = f", where={self.condition(inner, 1)}" if self.language and self.chance(0.35) else ""
        if kind == "reduce":
            function, identity = pick([("np.minimum", "np.inf"), ("joined", "-1"), ("np.bitwise_xor", "0")])
            return f"ns.reduce({function}, {body}, over={names}, identity={identity}{where})"
        if kind == "prod":
            body = f"np.sign({body})"
        return f"ns.{kind}({body}, over={names}{where}{f', initial={pick([0, 1, 2])}' * (self.language and self.chance(0.15))})"

    def temporary(self, pool, depth):
        axes, name = self.some(pool, 1, 2), f"t{next(self.serial)}"
        self.lines.append("")
        place, value = len(self.lines) - 1, self.expr(axes, depth - 1)
        if self.chance(0.5):
            format = self.format([self.sizes[x] for x in axes])
            value = f"ns.let({format}[{', '.join(axes)}], {value})"
        self.lines[place:] = [*self.lines[place + 1 :], f"{name} = {value}"]
        if value.startswith("ns.let") and self.chance(0.7):
            return f"{name}[{', '.join(self.pick([y for y in pool if self.sizes[y] == self.sizes[x]]) for x in axes)}]"
        return self.pick([name, f"({name} * {name})", f"({name} + {self.read(pool)} * {name})"])

    def expr(self, pool, depth):
        return self.choices.part(
            lambda: self.read(pool) if not self.chance(0.95) or depth <= 0 else self.operation(pool, depth)
        )

    def operation(self, pool, depth):
        pick = self.pick

        def sub():
            return self.expr(pool, depth - pick([1, 1, 2]))

        forms = [lambda: f"({sub()} * {sub()})"] * 5 + [lambda: f"({sub()} {pick('+-')} {sub()})"] * 3
        forms += [lambda: self.reduction(pool, depth)] * 2 + [lambda: f"{pick(['-', 'abs', '2 * ', '1 + '])}({sub()})"]
        forms += [lambda: f"ns.select({sub()}, {self.join(pool)})"] * 6 * self.gathers
        for form in (self.concatenation, self.quantile, self.sweep) * self.solvers:
            forms.append(functools.partial(form, pool, depth))
        if self.language:
            forms += [
                lambda: f"ns.select({sub()}, {self.condition(pool, depth)})",
                lambda: f"ns.select({sub()}, {self.condition(pool, depth)})",
                lambda: (
                    f"ns.where({self.condition(pool, depth)}, {pick([sub, lambda: '0'])()}, {pick([sub, lambda: '0', lambda: '2'])()})"
                ),
                lambda: f"np.{pick(['maximum', 'minimum', 'greater', 'logical_and', 'fmax'])}({sub()}, {sub()})",
                lambda: (
                    f"({sub()} {pick(['&', '|', '^', '<<', '>>', '//', '%'])} {sub()})"
                    if "f8" not in self.dtypes
                    else sub()
                ),
                lambda: f"({sub()} {pick(['+', '*', '>', '**'])} {self.scalar('float', pick([0.0, 1.0, 2.0]))})",
                lambda: f"({sub()} {pick('*+')} {pick([pick(pool), f'ns.size({pick(pool)})'])})",
                lambda: pick(["({}) ** 2", "({}) / 2", "({}).real", "({}).conj()", "ns.cast({}, np.float32)"]).format(
                    sub()
                ),
                lambda: f"shrink({sub()}, {sub()})",
                lambda: f"ns.unary({sub()}, present=lambda v: v + 1, absent={pick([None, 3])})",
                lambda: f"ns.binary({sub()}, {sub()}, overlap={pick([None, 'np.add'])}, right=lambda v: 2 * v)",
                lambda: f"ns.topk({sub()}, {pick([0, 1, 2, 2, 9])}, over={pick(pool)})",
                lambda: self.temporary(pool, depth),
                lambda: self.reduction(pool, depth),
                lambda: self.reduction(pool, depth),
            ]
        return pick(forms)()

    def operand(self, outline):
        format, indices = outline.groups()
        shape = tuple(self.sizes[x] for x in indices)
        name = self.new_tensor(shape, self.format(shape) if self.chance(0.1) else format)
        read = f"{name}[{', '.join(indices)}]"
        if not self.chance(0.2):
            return read
        forms = [f"abs({read})", f"(2 * {read})", f"({read} * {read})", f"ns.cast({read}, np.float64)", None]
        return self.pick(forms) or f"({read} * {self.expr(list(indices), 0)})"

    def textbook(self):
        """A formula over (i, j) that is present nearly everywhere, from the parts that textbooks use."""
        pick = self.pick

        def read(format, indices):
            shape = tuple(self.sizes[x] for x in indices)
            known = [name for name, own in self.shapes.items() if (own, self.parameters[name]) == (shape, format)]
            name = pick(known) if self.chance(0.4) and known else self.new_tensor(shape, format)
            if format == "Dense" and self.chance(0.1) and getattr(held := self.arguments[name], "size", 0):
                self.arguments[name] = np.where(held == 3, np.inf, held) if isinstance(held, np.ndarray) else held
            return f"{name}[{', '.join(indices)}]"

        def labels(index, values):
            name = f"g{len(self.parameters)}"
            self.parameters[name], self.arguments[name] = "Dense", self.choices.array(values, self.sizes[index])
            return f"{name}[{index}]"

        def sparse():
            indices = pick(["ij", "ij", "ij", "jk", "j"])
            return read(
                self.format([self.sizes[x] for x in indices]) if len(indices) < 2 or self.chance(0.3) else "CSR",
                indices,
            )

        def gathered():
            if self.chance(0.3):
                return f"{self.new_tensor((3, 3), 'Dense')}[{labels('j', range(3))}, {labels('i', range(3))}]"
            name, padded = self.new_tensor((self.sizes["j"], 3), "Dense"), self.chance(0.4)
            return f"{f'ns.pad({name})' if padded else name}[j, {labels('i', range(-padded, 3))}]"

        def dense():
            forms = [lambda: read("Dense", pick(["j", "j", "i", "jk", "ik"]))] * 5 + [lambda: pick("12"), gathered]
            forms += [lambda: f"ns.sum({read(pick(['CSR', 'Dense']), 'il')} * ({labels('l', [0, 1, 9])} == j), over=l)"]
            forms += [lambda: f"ns.sum({read('Dense', 'il')} * {read('Dense', 'jl')}, over=l)"]
            forms += [
                lambda: pick(["np.sqrt({} * {})", "np.log({} / {})"]).format(
                    *(labels(x, [1.0, 4.0] * 9 + [-1]) for x in "ij")
                )
            ]
            return pick([*forms, lambda: f"abs({read('Dense', 'i')} {pick('-*')} {read('Dense', 'j')})"])()

        def mask():
            some = [-2, -1, 0, 1, 1, 2, 99]
            return pick(
                [
                    lambda: f"(i {pick(['==', '!=', '<'])} j)",
                    lambda: f"({pick(['~', '~', ''])}ns.stored({sparse()}))",
                    lambda: (
                        f"({sparse()} {pick(['>', '>=', '<', '=='])} {pick([dense, lambda: f'ns.sum({sparse()})'])()})"
                    ),
                    lambda: f"({labels('j', some)} {pick(['==', '==', '!='])} {pick(['i', labels('i', some)])})",
                    lambda: f"({labels('j', [0, 1, 1.0, 1.5, -0.0, -1, np.nan, np.inf])} {pick(['==', '!='])} i)",
                    lambda: pick(
                        [f"(ns.stored({sparse()}) | (i == j))", f"({read('SparseVector', 'i')} != {sparse()})"]
                    ),
                    lambda: pick(
                        ["(abs(i - j) <= 1)", "(abs(i - j) == 1)", f"({dense()} > 0)", "((j > i - 2) & (j <= i))"]
                    ),
                    lambda: f"({mask()} {pick('&&|')} {mask()})",
                ]
            )()

        def term(depth):
            def sub():
                return term(depth - 1)

            forms = [lambda: f"({sparse()} {pick('-+')} {dense()})", sparse, dense, lambda: f"(1 * {mask()})"]
            deeper = [lambda: f"({sub()} {pick('**+-')} {sub()})"] * 3 + [lambda: f"({sub()} {pick('*+')} {mask()})"]
            deeper += [lambda: pick(["{} ** 2", "abs({})", "np.maximum({}, 1)", "({} / 2)"]).format(sub())]
            deeper += [lambda: f"ns.where({mask()}, {sub()}, {sub()})", lambda: f"ns.select({sub()}, {mask()})"]
            return pick(deeper if depth > 0 else forms)()

        body, kind = term(pick([0, 1, 1, 2])), pick(["sum"] * 7 + ["argmax", "argmin", "max", "any", None])
        if kind is None:
            body = f"ns.select({body}, {mask()})" if self.chance(0.6) else mask()
        over = "" if kind is None else pick(["j", "j", "j", "i", "ij"])
        where = f", where={mask()}" if self.chance(0.3) else ""
        value = f"ns.{kind}({body}, over=({', '.join(over)},){where})" if kind else body
        axes = [x for x in "ijk" if x not in over and (x != "k" or "k]" in value)]
        format = "Dense" if kind and self.chance(0.7) else axes and self.format([self.sizes[x] for x in axes])
        return f"{format}[{', '.join(axes)}]" if axes else "Scalar", value

    def dense_product(self):
        """A sum of mostly dense factors, alone or under what a network's layer would put around it."""
        pick, pool = self.pick, self.some("ijkl", 3, 4)
        summed = pool[2 : 3 + self.chance(0.5)]

        def factor(indices):
            indices = self.some(indices, len(indices), len(indices))
            shape = tuple(self.sizes[x] for x in indices)
            read = (
                f"{self.new_tensor(shape, self.format(shape) if self.chance(0.1) else 'Dense')}[{', '.join(indices)}]"
            )
            gathered = f"{self.new_tensor((3, *shape[1:]), 'Dense')}[{self.keys(indices[:1], range(3))}, "
            return pick([read] * 6 + [f"abs({read})", f"({read} - 1)", f"{gathered}{', '.join(indices[1:])}]"])

        spare = [x for x in pool[2:] if x not in summed]
        factors = [factor([x, *summed, *spare * self.chance(0.6)]) for x in pool[:2]]
        factors += [factor(self.some(pool, 1, 2)) for _ in range(pick([0, 0, 1, 2]))]
        axes = self.some([*pool[:2], *spare], 2 + len(spare), 2 + len(spare))
        where = f", where={factor(self.some(pool, 1, 1))} > 0" if self.chance(0.2) else ""
        value = f"ns.sum({' * '.join(factors)}, over=({', '.join(summed)},){where})"
        value = pick([value] * 3 + [f"np.maximum({value} - 1, 0)", f"({value} * {factor(axes)})"])
        format = self.format([self.sizes[x] for x in axes]) if self.chance(0.15) else "Dense"
        return f"{format}[{', '.join(axes)}]", value

    def result(self, pool):
        if self.theme == "dense":
            return self.dense_product()
        if self.solvers and self.chance(0.8):
            return self.solver_result(pool)
        if self.theme == "textbook":
            return self.textbook()
        if self.tuned:
            annotation, outline = self.pick(COSTLY_OUTLINES if self.theme == "costly" else OUTLINES)
            return annotation, re.sub(r"(\w+)\[(\w+)\]", self.operand, outline)
        axes = self.some([x for x in pool if x in "ijkl" or self.chance(0.1)], self.chance(0.9) + self.chance(0.5), 3)
        depth = self.pick([1, 2, 2, 3])
        if not self.chance(0.6):
            value = self.reduction(axes, depth) if self.chance(0.3) else self.expr(axes or pool, depth)
        else:
            value = " * ".join(self.expr(pool, depth - 1 - n) for n in range(self.choices.between(1, 3)))
            value += f" - {self.read(pool)}" * self.chance(0.15)
        if self.language and self.chance(0.1):
            value = self.pick(["np.tanh({})", "np.sqrt(abs({}))", f"({{}}) / {self.read(axes or pool)}"]).format(
                f"ns.sum({value}, over=[{', '.join(x for x in pool if x not in axes)}])"
            )
        if not axes:
            return "Scalar", value
        shape = [self.sizes[x] for x in axes]
        if self.affine and self.chance(0.2):
            axes[0], shape[0] = self.pick([f"{axes[0]} + p", f"2 * {axes[0]} + 1", axes[-1]]), 1
        return f"{self.format(shape) if self.chance(0.7) else 'Dense'}[{', '.join(axes)}]", value

    def options(self):
        """A function from the kernel's indices to its options, whose choices are made before the kernel's."""
        pick, order = self.pick, self.some("ijklpq", 6, 6)
        drawn = {
            "loop_order": (0.45, pick([pick(CHOICES["loop_order"]), None])),
            "parallel": (0.5, pick(CHOICES["parallel"])),
            "partition": (0.2, pick(CHOICES["partition"])),
            "merge": (0.3, pick(CHOICES["merge"])),
            "affine": (0.7 * self.affine, pick(CHOICES["affine"])),
            "tile": (0.12, [pick([1, 2, 4]), pick([1, 2, 4])][: pick([1, 2])]),
            "grid": (0.12, [pick([2, 3, (2, 2)]), pick([2, 3, (2, 2)])][: pick([1, 2])]),
        }
        kept = {
            option: value
            for option, (probability, value) in drawn.items()
            if self.chance(probability / (1 + 2 * (self.theme in ("tuned", "textbook", "gathers", "dense"))))
        }
        indices = {option: self.some(order, 6, 6) for option in ("tile", "grid")}

        def of(option, value, names):
            if option in indices:
                return dict(zip((x for x in indices[option] if x in names), value, strict=False))
            return value or tuple(x for x in order if x in names)

        return lambda names: {option: of(option, value, names) for option, value in kept.items()}


def _case(choices, themes):
    # What takes a fixed number of choices comes first, so that it stays put while the kernel shrinks.
    drawing = Drawing(choices, choices.pick(themes))
    knobs = draw_knobs(choices, often=0.55 if drawing.tuned else 0.3)
    if drawing.gathers and choices.chance(0.7):
        knobs |= {"walking": True, "thresholds": knobs.get("thresholds", {}) | {"peeled_fibre": 99, "launch": 0.0}}
    if drawing.theme == "dense":
        cuts = {"_PANEL": choices.pick([4, 40, 1 << 19]), "_LONG_PRODUCT": choices.pick([30, 1 << 34])}
        knobs |= {"measured": True, "thresholds": knobs.get("thresholds", {}) | _FREE_BLAS | cuts}
    options = drawing.options()
    pool = drawing.some("ijkl", 2, 3 + drawing.chance(0.2)) + drawing.some("pq", 1, 2) * drawing.affine
    results = [drawing.result(pool) for _ in range(1 + (drawing.chance(0.12) and drawing.language))]
    annotations, values = (", ".join(parts) for parts in zip(*results, strict=True))
    parameters = ", ".join(itertools.starmap("{}: {}".format, drawing.parameters.items()))
    lines = [f"def kernel({parameters}) -> {f'tuple[{annotations}]' if len(results) > 1 else annotations}:"]
    source = "\n    ".join([*lines, *drawing.lines, f"return {values}"])
    words = re.findall(r"\w+", source)
    sizes = {name: size for name, size in drawing.sizes.items() if name in words}
    return Case(source, drawing.arguments, sizes, options(sizes), knobs)


def draw(seed, themes=THEMES):
    """The case of a seed. Any edit to this file may change it, so keep a case by its text."""
    return _case(Seeded(seed), themes)


@st.composite
def cases(draw, themes=THEMES):
    """Cases for Hypothesis."""
    return _case(Shrinkable(draw), themes)
