"""Finding the size of each index from the arguments, and refusing reads that could leave their array."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from numsparse.errors import ShapeError, StrideError
from numsparse.notation import expr as e
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.constants import evaluate
from numsparse.notation.origin import Kind, origin_of
from numsparse.notation.program import Program
from numsparse.notation.show import show, show_subscript, written_name

NOT_FROM_THE_END = "subscripts don't count from the end: the last column of A[i, j] is A[i, ns.size(j) - 1]"
_LARGEST = 2**62


class _Read(NamedTuple):
    """One axis of one access. `dim` names the axis's size."""

    access: e.Access
    axis: int
    subscript: e.Affine
    dim: str


def _reads(access: e.Access) -> list[_Read]:
    return [_Read(access, axis, own, access.tensor.dims[axis].name) for axis, own in enumerate(access.subscripts)]


class SizeRules:
    """What a program says about its sizes."""

    def __init__(self, program: Program) -> None:
        self.program = program
        definitions = program.with_primal.definitions()
        everything = e.distinct(node for definition in definitions for node in e.nodes(definition.expr))
        body = [node for node in everything if isinstance(node, e.Access)]
        padded = {e.Access(read.tensor, read.subscripts) for read in body if read.padded} - set(body)
        declared = [read for read in program.declared if read not in padded or all(s.bare for s in read.subscripts)]
        reads = [read for access in e.distinct((*declared, *body)) for read in _reads(access)]
        shifted = {
            (read.access.tensor, index)
            for read in reads
            if not (read.subscript.bare or read.subscript.gathers or read.subscript.strides or read.access.padded)
            for index, _ in read.subscript.terms
        }
        plain = [read for read in reads if read.subscript.bare]
        loose = [read for read in plain if read.access.padded or (read.access.tensor, read.subscript.bare) in shifted]
        self.ties = [read for read in plain if read not in loose or read.access in declared]
        cotangents = {parameter.tensor for parameter in program.parameters if parameter.is_cotangent}
        first = [read for read in self.ties if read.access.tensor not in cotangents]
        self.rounds_of_ties = [first, self.ties] if cotangents else [self.ties]
        temporaries = [read.tensor for read in body if read.tensor.producer]
        self.owners = {dim: f"{tensor.name}'s" for tensor in temporaries for dim in tensor.dims}
        self.hints = [read for read in plain if read.access.padded]
        self.ranged = [r for r in reads if not (r in self.ties or r.access.padded or r.subscript.gathers)]
        self.padded = [read for read in reads if read.access.padded and not read.subscript.gathers]
        indices = [index for definition in definitions for index in definition.axes]
        indices += [index for read in reads for index in read.subscript.free]
        indices += [index for node in everything for index in (*node.free, *node.binds)]
        names = [index.name for index in indices] + [node.name for node in everything if isinstance(node, e.Size)]
        self.names: tuple[str, ...] = e.distinct(names)
        self.concatenations = e.distinct((own.over, own.owns) for own in everything if isinstance(own, Concatenation))
        joined = {over.origin.label for over, _ in self.concatenations}
        repeated = {axis.name for axis, subscript in program.extents if subscript.strides}
        repeated |= {x.name for x in indices if x.origin.kind is Kind.AUXILIARY and x.origin.label in joined}
        self.spanning = [name for name in self.names if name not in repeated]  # the others retrace the same points
        extended = {axis for axis, _ in program.extents}
        self.conditional = {
            read
            for node in everything
            if isinstance(node, e.Where)
            or (isinstance(node, e.Reduce) and node.where)
            or (isinstance(node, e.Select) and extended.isdisjoint(node.keep.free))
            for read in e.accesses(node)
        }
        atoms = [part for read in reads for part in read.subscript.parts]
        atoms += [part for _, subscript in program.extents for part in subscript.parts]
        atoms += [node.count for node in everything if isinstance(node, e.TopK)]
        self.levels = [node.level for node in everything if isinstance(node, e.Quantile) and node.level.constant]
        atoms += self.levels
        self.scalars = {node.name for atom in atoms for node in e.nodes(atom) if isinstance(node, e.Param)}

    @property
    def computes_sizes(self) -> bool:
        """Whether there is more to the sizes than that some are equal."""
        return bool(self.ranged or self.padded or self.program.extents or self.concatenations)

    @property
    def classes(self) -> dict[str, str]:
        """For each index and axis, the first index that must have its size."""
        names = [*self.names, *(dim.name for tensor in self.program.tensors for dim in tensor.dims)]
        leader = {name: name for name in names}
        for read in self.ties:
            kept, dropped = sorted((leader[read.dim], leader[read.subscript.free[0].name]), key=names.index)
            leader = {name: kept if own == dropped else own for name, own in leader.items()}
        return leader

    def solve(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        scalars: Mapping[str, e.Number],
        given: Mapping[str, int],
        suggested: Mapping[str, int] | None = None,
    ) -> dict[str, int]:
        """The size of each index and axis. `suggested` sizes count only where nothing else gives one."""
        solver = _Solver(self, scalars)
        for tensor in self.program.tensors:
            for axis, (dim, size) in enumerate(zip(tensor.dims, shapes[tensor.name], strict=True)):
                solver.settle(dim.name, size, f"in {tensor.name} (axis {axis})")
        for name, size in self.program.fixed:
            solver.settle(name, size, "by its declaration")
        for name, size in given.items():
            if name not in self.names:
                known = ", ".join(known for known in self.names if origin_of(known).is_public)
                raise ShapeError(f"sizes= names {name}, but the indices are {known}")
            if not (isinstance(size, int | np.integer) and 0 <= size <= _LARGEST):
                raise ShapeError(f"sizes= must give {name} a non-negative integer up to 2**62, not {size!r}")
            solver.settle(name, int(size), "in sizes=")
        for ties in self.rounds_of_ties:
            while solver.advance(ties):
                pass
        missing = [name for name in self.names if name not in solver.sizes]
        if missing and suggested and missing[0] in suggested:
            return self.solve(shapes, scalars, {**given, missing[0]: suggested[missing[0]]}, suggested)
        # A read with strides comes last, as it may be meant to take only the start of its axis.
        while solver.widen(strided=True):
            while solver.advance(self.ties):
                pass
        missing = [name for name in missing if name not in solver.sizes]
        parts = {own.name: over for over, owns in self.concatenations for own in owns}
        if unsized := [parts[name].origin for name in missing if name in parts]:
            total = f', or pass the size of all parts together, as sizes={{"{unsized[0].label}": n}}'
            fault = (
                f"nothing gives a part its size along {unsized[0]}; let it read a tensor at {unsized[0].label} alone"
            )
            raise ShapeError(fault + total * (unsized.count(unsized[0]) == 1))
        if missing:
            origin = min(map(origin_of, missing), key=lambda o: (not o.is_public, o.kind is Kind.RESULT_AXIS))
            raise ShapeError(
                f'the arguments give {origin} no single size; pass sizes={{"{origin.label}": n}}'
                + (f" where the kernel calls {origin.owner}" if origin.owner else "")
            )
        solver.check()
        return solver.sizes


class _Solver:
    def __init__(self, rules: SizeRules, scalars: Mapping[str, e.Number]) -> None:
        self.rules, self.scalars = rules, scalars
        self.sizes: dict[str, int] = {}
        self.origins: dict[str, str] = {}

    def settle(self, name: str, size: int, origin: str) -> bool:
        if name not in self.sizes:
            self.sizes[name], self.origins[name] = size, origin
            return True
        if self.sizes[name] != size:
            raise ShapeError(f"{origin_of(name)} is {self.sizes[name]} {self.origins[name]} but {size} {origin}")
        return False

    def advance(self, ties: list[_Read]) -> bool:
        return self.tie(ties) or self.join() or self.extend() or self.widen(strided=False) or self.last_resort()

    def tie(self, reads: list[_Read], strict: bool = True) -> bool:
        """Give indices the sizes of the axes that they alone subscript."""
        changed = False
        for read in reads:
            name = read.subscript.free[0].name
            if read.dim in self.sizes and (strict or name not in self.sizes):
                changed |= self.settle(name, self.sizes[read.dim], f"in {read.access.tensor.name} (axis {read.axis})")
        return changed

    def last_resort(self) -> bool:
        """As a last resort, size an index by a padded read, or a temporary's axis by the index that reads it."""
        if self.tie(self.rules.hints, strict=False):
            return True
        for read in self.rules.ties:
            name = read.subscript.free[0].name
            if name in self.sizes and read.dim not in self.sizes:
                return self.settle(read.dim, self.sizes[name], self.origins[name])
        return False

    def integer(self, part: e.Expr, kinds: str = "iu") -> int:
        value = evaluate(part, self.scalars, self.sizes)
        if np.asarray(value).dtype.kind not in kinds:
            raise TypeError(f"the subscript {show(part)} is {value}; it must be an integer")
        return int(value.real)

    def scale(self, subscript: e.Affine, index: e.IndexVar) -> int:
        """The whole factor on an index. KeyError if a size is missing."""
        stride = subscript.stride(index)
        return subscript.coefficient(index) * (self.integer(stride, "biu") if stride else 1)

    def span(self, subscript: e.Affine) -> tuple[int, int] | None:
        """The lowest and highest value of a subscript, or None if a size is missing."""
        try:
            base = subscript.constant + sum(scale * self.integer(atom) for atom, scale in subscript.atoms)
            reaches = [self.scale(subscript, x) * max(self.sizes[x.name] - 1, 0) for x, _ in subscript.terms]
        except KeyError:
            return None
        return base + sum(min(reach, 0) for reach in reaches), base + sum(max(reach, 0) for reach in reaches)

    def is_empty(self, indices: tuple[e.IndexVar, ...]) -> bool:
        return any(self.sizes.get(index.name) == 0 for index in indices)

    def extend(self) -> bool:
        """Make each result axis with a compound subscript as long as it needs to be."""
        for axis, subscript in self.rules.program.extents:
            span = self.span(subscript)
            if span and axis.name not in self.sizes:
                owner = self.rules.owners.get(axis, "the result's")
                if span[0] < 0 and not self.is_empty(subscript.free):
                    raise ShapeError(f"{owner} subscript {show_subscript(subscript)} goes down to {span[0]}")
                size = 0 if self.is_empty(subscript.free) else span[1] + 1
                if size > _LARGEST:
                    raise ShapeError(f"{owner} subscript {show_subscript(subscript)} goes past 2**62")
                return self.settle(axis.name, size, f"as {owner} axis {show_subscript(subscript)}")
        return False

    def join(self) -> bool:
        """Give a joined index the sum of its parts' sizes, or the one part that lacks a size what the others leave."""
        changed = False
        for over, owns in self.rules.concatenations:
            missing = [own.name for own in owns if own.name not in self.sizes]
            known = [self.sizes[own.name] for own in owns if own.name in self.sizes]
            if not missing:
                if sum(known) > _LARGEST:
                    raise ShapeError(f"the parts along {over.origin} go past 2**62")
                changed |= self.settle(over.name, sum(known), f"in its parts ({' + '.join(map(str, known))})")
            elif len(missing) == 1 and over.name in self.sizes:
                changed |= self.settle(
                    missing[0], max(self.sizes[over.name] - sum(known), 0), "as what the other parts leave"
                )
        return changed

    def widen(self, strided: bool) -> bool:
        """Give one more index the largest size that keeps its reads in range."""
        limits: dict[str, list[tuple[int, _Read]]] = {}
        for read in (own for own in self.rules.ranged if strided or not own.subscript.strides):
            unknown = [index for index, _ in read.subscript.terms if index.name not in self.sizes]
            span = self.span(read.subscript.without(*unknown)) if len(unknown) == 1 else None
            with contextlib.suppress(KeyError):
                if span and (scale := self.scale(read.subscript, unknown[0])):
                    room = self.sizes[read.dim] - 1 - span[1] if scale > 0 else span[0]
                    limits.setdefault(unknown[0].name, []).append((max(room // abs(scale) + 1, 0), read))
        tied = {read.subscript.free[0].name for read in self.rules.ties}
        for name, found in sorted(limits.items(), key=lambda item: item[0] in tied):
            size, read = min(found, key=lambda limit: limit[0])
            return self.settle(name, size, f"by {show(read.access)}")
        return False

    def check(self) -> None:
        for level in self.rules.levels:
            if not 0 <= (value := evaluate(level, self.scalars, self.sizes)).real <= 1:
                raise ValueError(f"the q of a quantile must lie between 0 and 1, but {show(level)} is {value}")
        for read in (*self.rules.ranged, *self.rules.padded):
            low, high = self.span(read.subscript) or (0, 0)
            size = self.sizes[read.dim]
            # Under a condition, a subscript with strides is tested as a gather is.
            if read.access.padded or (read.subscript.strides and read.access in self.rules.conditional):
                if max(-low, high) > _LARGEST:
                    raise ShapeError(f"the subscript {show_subscript(read.subscript)} goes past 2**62")
            elif (low < 0 or high >= size) and not self.is_empty(read.subscript.free):
                name = read.access.tensor.name
                where = ", ".join(map(show_subscript, read.access.subscripts))
                padded = f"write ns.pad({written_name(name)})[{where}] to make that absent"
                cure = NOT_FROM_THE_END if low < 0 and not read.subscript.free else padded
                known = ", ".join(f"{x.origin} is {self.sizes[x.name]}" for x in read.subscript.free)
                raise (StrideError if read.subscript.strides else ShapeError)(
                    f"{show(read.access)} reads {low if low < 0 else high} on axis {read.axis} of {name}, which has "
                    f"length {size}{f' ({known})' if known else ''}; {cure}"
                )
