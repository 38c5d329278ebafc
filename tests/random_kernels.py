"""Drawing a random kernel with its options and data, as source text that a failure can print.

Values are small integers and all but the outermost function is exact, so that rounding never decides a comparison.
"""

import itertools
import math
import random
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from numsparse.plan.options import CHOICES

PRELUDE = """
import numpy as np
import numsparse as ns
from numsparse import *
from builtins import all, any, max, min, sum
i, j, k, l, p, q = ns.indices("i j k l p q")

@ns.elementwise
def shrink(v, w):
    if abs(v) <= 1:
        return 0.0
    return 1.0 * v - w

@ns.elementwise
def joined(a, b):
    return a + b + 1
"""
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f4", "f8", "c8", "c16"]


@dataclass
class Case:
    source: str
    arguments: dict
    sizes: dict
    options: dict
    knobs: dict = field(default_factory=dict)

    def __str__(self):
        shown = {name: getattr(value, "shape", value) for name, value in self.arguments.items()}
        dtypes = {name: str(value.dtype) for name, value in self.arguments.items() if hasattr(value, "dtype")}
        return f"{self.source}\n{self.options} {self.knobs}\nsizes {self.sizes}\n{shown}\n{dtypes}"


class Drawing:
    def __init__(self, seed):
        self.random, self.numpy = random.Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        square = pick([None, None, pick([2, 4, 6])])
        self.sizes = {x: square or (0 if self.chance(0.02) else pick([1, 2, 3, 4, 4, 5, 6, 6])) for x in "ijkl"}
        if self.chance(0.15):
            self.sizes["k"] = pick([9, 17])
        self.sizes |= {"p": pick([1, 2, 3]), "q": pick([2, 3])}
        self.theme = pick(["products", "products", "affine", "affine", "language", "language", "everything"])
        self.affine, self.language = self.theme in ("affine", "everything"), self.theme in ("language", "everything")
        self.dtypes = pick([["f8"], ["f8"], ["f8"], ["f4"], ["i8"], ["f8", "i4", "f4"], [pick(DTYPES)], DTYPES])
        self.dense_share = pick([0.1, 0.3, 0.3, 0.7])
        self.parameters, self.arguments, self.shapes, self.lines = {}, {}, {}, []

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, items, least, most):
        items = list(items)
        return self.random.sample(items, min(len(items), self.random.randint(least, most)))

    def format(self, shape):
        pick, rank = self.random.choice, len(shape)
        if self.chance(self.dense_share):
            return "Dense"
        if self.chance(0.2):
            levels = [pick(["dense", "compressed", "compressed", "loose_compressed", "compressed(nonordered)"])]
            for _ in shape[1:]:
                below = ["singleton"] if levels[-1] not in ("dense",) else []
                levels.append(pick(["dense", "compressed", "loose_compressed", *below]))
            return f"Format({', '.join(map(repr, levels))}, order={tuple(self.some(range(rank), rank, rank))})"
        if rank == 2 and self.chance(0.08):
            return f"BSR({', '.join(str(pick([d for d in (1, 2, 3) if side % d == 0])) for side in shape)})"
        return pick(
            {1: ["SparseVector"], 2: ["CSR", "CSR", "CSR", "CSC", "COO", "DCSR", "DCSC"]}.get(rank, ["CSF", "COO"])
        )

    def values(self, shape, dtype):
        values = self.numpy.integers(0 if dtype[0] == "u" else -3, 4, shape)
        return (values + 1j * self.numpy.integers(-1, 2, shape) if dtype[0] == "c" else values).astype(dtype)

    def sparse_data(self, shape, dtype):
        """Unsorted coordinates, with duplicates and stored zeros."""
        count = round(math.prod(shape) * self.random.choice([0, 0.1, 0.3, 0.3, 0.6, 1.5]) + self.random.random() - 0.3)
        count, width = max(count, 0) * bool(math.prod(shape)), self.random.choice(["i4", "i4", "i8"])
        coords = tuple(self.numpy.integers(0, max(side, 1), count).astype(width) for side in shape)
        return sp.coo_array((self.values(count, dtype), coords), shape=shape)

    def untidy_rows(self, data, name):
        major, minor = data.coords[:: 1 if name == "CSR" else -1]
        order = np.argsort(major, kind="stable")
        pos = np.searchsorted(major[order], np.arange(data.shape[name == "CSC"] + 1)).astype(minor.dtype)
        return getattr(sp, f"{name.lower()}_array")((data.data[order], minor[order], pos), shape=data.shape)

    def argument(self, shape, name, dtype):
        format = eval(name, vars(ns))
        if not name.startswith("BSR") and self.chance(0.15 if self.affine else 0.03):
            steps = [self.random.choice([1, 1, 2, 3, -1, -2]) for _ in shape]
            whole = tuple(side * abs(step) + 3 for side, step in zip(shape, steps, strict=True))
            data = self.values(whole, dtype) if name == "Dense" else self.sparse_data(whole, dtype)
            return ns.tensor(data, format)[tuple(slice(None, None, step) for step in steps)][
                tuple(slice(1, side + 1) for side in shape)
            ]
        if name == "Dense":
            values = self.values(shape, dtype)
            if dtype[0] == "f" and values.size and self.chance(0.1):
                values.flat[self.random.randrange(values.size)] = np.nan
            return values
        data = self.sparse_data(shape, dtype)
        if name in ("CSR", "CSC", "COO", "SparseVector") and self.chance(0.7):
            if self.chance(0.6):
                return ns.tensor(data, format).to_scipy()
            return self.untidy_rows(data, name) if name in ("CSR", "CSC") else data
        held = ns.tensor(data, format)
        return held.to_scipy() if name.startswith("BSR") else held

    def tensor(self, shape):
        known = [name for name, other in self.shapes.items() if other == shape]
        if known and self.chance(0.3):
            return self.random.choice(known)
        name, format = (
            "ABCDEFGHIJKLMNOPQRSTUVWXYZ"[len(self.shapes) % 26] * (1 + len(self.shapes) // 26),
            self.format(shape),
        )
        self.shapes[name], self.parameters[name] = shape, format
        self.arguments[name] = self.argument(shape, format, self.random.choice(self.dtypes))
        return name

    def scalar(self, kind, value):
        name = f"s{len(self.parameters)}"
        self.parameters[name], self.arguments[name] = kind, value
        return name

    def subscript(self, index, pool, padded):
        """The text of a subscript and the length of an axis that suits it."""
        if self.language and self.chance(0.04):
            name, length = f"g{len(self.parameters)}", self.random.randint(1, 5)
            self.parameters[name], self.arguments[name] = "Dense", self.numpy.integers(0, length, self.sizes[index])
            return f"{name}[{index}]", length
        if not (self.affine and self.chance(0.55)):
            return index, self.sizes[index]
        others = self.some([x for x in pool if x != index and (x in "pq" or self.chance(0.2))], 0, 2)
        terms = [(x, self.random.choice([1, 1, 1, 1, 2, 3, -1, -2])) for x in [index] * self.chance(0.93) + others]
        reaches = [scale * max(self.sizes[x] - 1, 0) for x, scale in terms]
        shift = self.random.randint(-2 * padded, 2)
        constant = shift - sum(min(reach, 0) for reach in reaches)
        if len(terms) == 1 and terms[0][1] == 1 and constant == 0:
            return terms[0][0], self.sizes[terms[0][0]]
        offset = self.scalar("int", constant) if self.chance(0.15) else str(constant)
        length = shift + sum(map(abs, reaches)) + 1 + self.random.randint(-2 * padded, 2)
        return " + ".join([*(f"{scale} * {x}" for x, scale in terms), offset]), max(length, 1)

    def read(self, pool):
        indices = self.some(pool, 1 + self.chance(0.6), 2 + self.chance(0.25))
        if self.affine and self.chance(0.08):
            indices.append(indices[0])
        padded = self.affine and self.chance(0.25)
        texts, shape = zip(*(self.subscript(index, pool, padded) for index in indices), strict=True)
        name = self.tensor(shape)
        return f"{f'ns.pad({name})' if padded else name}[{', '.join(texts)}]"

    def condition(self, pool, depth):
        pick, (x, y) = self.random.choice, self.random.choices(pool, k=2)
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
        pick = self.random.choice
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
        axes, name = self.some(pool, 1, 2), f"t{len(self.lines)}"
        self.lines.append("")
        place, value = len(self.lines) - 1, self.expr(axes, depth - 1)
        if self.chance(0.5):
            format = self.format([self.sizes[x] for x in axes])
            value = f"ns.let({format}[{', '.join(axes)}], {value})"
        self.lines[place:] = [*self.lines[place + 1 :], f"{name} = {value}"]
        if value.startswith("ns.let") and self.chance(0.7):
            return f"{name}[{', '.join(self.random.choice([y for y in pool if self.sizes[y] == self.sizes[x]]) for x in axes)}]"
        return self.random.choice([name, f"({name} * {name})", f"({name} + {self.read(pool)} * {name})"])

    def expr(self, pool, depth):
        pick = self.random.choice
        if depth <= 0:
            return self.read(pool)

        def sub():
            return self.expr(pool, depth - pick([1, 1, 2]))

        forms = [lambda: f"({sub()} * {sub()})"] * 5 + [lambda: f"({sub()} {pick('+-')} {sub()})"] * 3
        forms += [lambda: self.reduction(pool, depth)] * 2 + [lambda: f"{pick(['-', 'abs', '2 * ', '1 + '])}({sub()})"]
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

    def result(self, pool):
        axes = self.some([x for x in pool if x in "ijkl" or self.chance(0.1)], self.chance(0.9) + self.chance(0.5), 3)
        depth = self.random.choice([1, 2, 2, 3])
        if self.chance(0.4):
            value = self.expr(axes or pool, depth) if self.chance(0.7) else self.reduction(axes, depth)
        else:
            value = " * ".join(self.expr(pool, depth - 1 - n) for n in range(self.random.randint(1, 3)))
            value += f" - {self.read(pool)}" * self.chance(0.15)
        if self.language and self.chance(0.1):
            value = self.random.choice(
                ["np.tanh({})", "np.sqrt(abs({}))", f"({{}}) / {self.read(axes or pool)}"]
            ).format(f"ns.sum({value}, over=[{', '.join(x for x in pool if x not in axes)}])")
        if not axes:
            return "Scalar", value
        shape = [self.sizes[x] for x in axes]
        if self.affine and self.chance(0.2):
            axes[0], shape[0] = self.random.choice([f"{axes[0]} + p", f"2 * {axes[0]} + 1", axes[-1]]), 1
        return f"{'Dense' if self.chance(0.3) else self.format(shape)}[{', '.join(axes)}]", value

    def options(self, names):
        pick, options = self.random.choice, {}
        if self.chance(0.45):
            options["loop_order"] = pick([pick(CHOICES["loop_order"]), tuple(self.some(names, 9, 9))])
        for option, probability in (
            ("parallel", 0.5),
            ("partition", 0.2),
            ("merge", 0.3),
            ("affine", 0.7 * self.affine),
        ):
            if self.chance(probability):
                options[option] = pick(CHOICES[option])
        if self.chance(0.12):
            options["tile"] = {x: pick([1, 2, 4]) for x in self.some(names, 1, 2)}
        if self.chance(0.12):
            options["grid"] = {x: pick([2, 3, (2, 2)]) for x in self.some(names, 1, 2)}
        return options


def draw(seed):
    """A case. `knobs` say which parts of the planner to force, since tiny data would never reach them."""
    drawing = Drawing(seed)
    pool = drawing.some("ijkl", 2, 3 + drawing.chance(0.2)) + drawing.some("pq", 1, 2) * drawing.affine
    results = [drawing.result(pool) for _ in range(1 + (drawing.language and drawing.chance(0.12)))]
    annotations, values = (", ".join(parts) for parts in zip(*results, strict=True))
    parameters = ", ".join(itertools.starmap("{}: {}".format, drawing.parameters.items()))
    lines = [f"def kernel({parameters}) -> {f'tuple[{annotations}]' if len(results) > 1 else annotations}:"]
    source = "\n    ".join([*lines, *drawing.lines, f"return {values}"])
    words = set(
        source.replace("(", " ")
        .replace("[", " ")
        .replace("]", " ")
        .replace(",", " ")
        .replace(")", " ")
        .replace("=", " ")
        .split()
    )
    sizes = {name: size for name, size in drawing.sizes.items() if name in words}
    knobs = {
        "workers": drawing.random.choice([None, 2, 3]),
        "measured": drawing.chance(0.5),
        "huge": drawing.chance(0.15),
        "two passes": drawing.chance(0.4),
    }
    return Case(source, drawing.arguments, sizes, drawing.options(list(sizes)), knobs)
