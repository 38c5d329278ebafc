"""Drawing sweeps, concatenations, quantiles, and sizes as coefficients, for the theme "solvers"."""

import contextlib


class SolverForms:
    """A part of `Drawing`. `states` has the shapes of the sweeps whose steps are being drawn."""

    def read_at(self, indices):
        shape = tuple(self.sizes[x] for x in indices)
        return f"{self.tensor(shape)}[{', '.join(indices)}]"

    def coefficient(self, scale, pool):
        """The text of a whole number, as a size if there is such."""
        sizes = [x for x in pool if self.sizes[x] == abs(scale)]
        if sizes and self.chance(0.5):
            return f"{'-' * (scale < 0)}ns.size({self.pick(sizes)})"
        return self.scalar("int", scale) if self.chance(0.5) else str(scale)

    @contextlib.contextmanager
    def resized(self, **sizes):
        outer, self.sizes = self.sizes, self.sizes | sizes
        yield
        self.sizes = outer

    def cuts(self, index):
        ends = sorted(self.choices.between(0, self.sizes[index]) for _ in range(self.pick([1, 1, 2])))
        return [stop - start for start, stop in zip([0, *ends], [*ends, self.sizes[index]], strict=True)]

    def part(self, joined, pool, depth):
        indices = list(dict.fromkeys([*joined, *self.some(pool, 0, 1)]))
        read = self.read_at(self.some(indices, len(indices), len(indices)))
        return f"({read} {self.pick('*+')} {self.expr(indices, depth - 1)})" if self.chance(0.4) else read

    def concatenation(self, pool, depth):
        x, y = self.some(pool, 2, 2) if len(pool) > 1 else (pool[0], None)
        if not (y and self.chance(0.4)):
            parts = []
            for size in self.cuts(x):
                with self.resized(**{x: size}):
                    parts.append(self.pick("02") if size == 1 and self.chance(0.3) else self.part([x], pool, depth))
            return f"ns.concatenate([{', '.join(parts)}], over={x})"
        rows, widths = [], self.cuts(y)
        for m, height in enumerate(self.cuts(x)):
            blocks = []
            for n, width in enumerate(widths):
                with self.resized(**{x: height, y: width}):
                    empty = m and n and self.chance(0.5)
                    blocks.append(self.pick(["None", f"({x} == {y})"]) if empty else self.part([x, y], [x, y], depth))
            rows.append(f"[{', '.join(blocks)}]")
        return f"ns.block([{', '.join(rows)}], over=({x}, {y}))"

    def quantile(self, pool, depth):
        over = self.some("ijkl", 1, 1 + self.chance(0.2))
        inner = list(dict.fromkeys([*self.some(pool, 0, 2), *over]))
        level = self.pick([0.5, 0.5, 0.25, 0, 1, 0.875])
        level = self.scalar("float", float(level)) if self.chance(0.2) else level
        where = f", where={self.condition(inner, 1)}" if self.chance(0.4) else ""
        return f"ns.quantile({self.expr(inner, depth - 1)}, {level}, over=({', '.join(over)},){where})"

    def step(self, state, axes, over, depth):
        """What recurrences usually look like, or else anything."""
        pick, other = self.pick, self.pick([x for x in "ijkl" if x not in axes])

        def at(subscript):
            return ", ".join(subscript if x == over else x for x in axes)

        def along_row():
            matrix = self.tensor((self.sizes[over], self.sizes[other]))
            where = pick([f", where={other} {sign} {over}" for sign in ("<", "<", "!=", ">", "<=")] + [""])
            term = f"{matrix}[{over}, {other}] {pick('**+')} {state}[{at(other)}]"
            total = f"ns.{pick(['sum', 'sum', 'sum', 'max'])}({term}, over={other}{where})"
            return f"({self.read_at(axes)} - {total}){pick([f' * {matrix}[{over}, {over}]', ''])}"

        forms = [lambda: f"ns.pad({state})[{at(f'{over} + {pick([-1, -1, 1, -2])}')}] + {self.expr(axes, depth - 1)}"]
        forms += [lambda: f"{state}[{at(self.keys([over], range(max(self.sizes[over], 1))))}] + {self.read_at(axes)}"]
        forms += [lambda: self.expr(axes, depth)] * 2
        return pick(forms + [along_row] * 3 * (self.sizes[other] == self.sizes[over]))()

    def sweep(self, pool, depth):
        axes, name = self.some(pool, 1, 2), f"x{next(self.serial)}"
        over, shape = self.pick(axes), tuple(self.sizes[x] for x in axes)
        initial = self.pick([lambda: 0, lambda: 1, lambda: self.read_at(axes)])()
        outer, self.lines = self.lines, []
        self.states[name] = shape
        value = self.step(name, axes, over, depth)
        del self.states[name]
        # Values stay small, and so exact.
        body = [*self.lines, f"return np.minimum(np.maximum(({value}).real, -3), 3)"]
        call = f"ns.sweep(Dense[{', '.join(axes)}], {name}_step, {over}, {initial}, {self.chance(0.35)})"
        self.lines = [*outer, f"def {name}_step({name}):", *(f"    {line}" for line in body), f"{name} = {call}"]
        return name

    def renumbering(self):
        """A Kronecker product, a partial trace or a reshape."""
        a, b, c, d = self.some("ijkl", 4, 4)
        size, pick = self.sizes, self.pick
        row, column = f"ns.size({b}) * {a} + {b}", f"ns.size({d}) * {c} + {d}"
        shape = size[a] * size[b], size[c] * size[d]
        kind = pick(["kron", "kron", "trace", "split", "reshape"])
        if kind == "kron":
            value = f"{self.read_at([a, c])} {pick('***+')} {self.read_at([b, d])}"
            return f"{self.format(shape)}[{row}, {column}]", value
        if kind == "trace":
            whole = self.tensor((shape[0], size[c] * size[b]))
            return f"{self.format((size[a], size[c]))}[{a}, {c}]", f"{whole}[{row}, ns.size({b}) * {c} + {b}]"
        if kind == "split":
            sides = size[a], size[b], size[c]
            return f"{self.format(sides)}[{a}, {b}, {c}]", f"{self.tensor((shape[0], size[c]))}[{row}, {c}]"
        return f"{self.format((size[a], size[b]))}[{a}, {b}]", f"ns.select({self.read_at([c, d])}, {row} == {column})"

    def solver_result(self, pool):
        if self.chance(0.15):
            return self.renumbering()
        axes = self.some([x for x in pool if x in "ijkl"], 1, 2)
        form = self.pick([self.sweep, self.sweep, self.concatenation, self.concatenation, self.quantile])
        value = form(axes if form == self.sweep or self.chance(0.5) else pool, self.pick([1, 1, 2]))
        value = f"{value} * {self.read(pool)}" if self.chance(0.3) else value
        if self.chance(0.3):
            total = f"ns.{self.pick(['sum', 'sum', 'max'])}({value}, over={self.pick(pool)})"
            value = self.pick([f"{total} ** 2", f"{total} * ({value})"])
        if self.chance(0.15):
            return "Scalar", value
        return (
            f"{self.format([self.sizes[x] for x in axes]) if self.chance(0.5) else 'Dense'}[{', '.join(axes)}]",
            value,
        )
