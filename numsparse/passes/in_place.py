"""A host that writes results straight into a caller's arrays, and refuses a call only before its first write."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from numsparse.formats.format import Format
from numsparse.host import statements as h
from numsparse.host.signature import Parameter, Role
from numsparse.ir import statements as s
from numsparse.ir.intrinsics import CHUNKS, CLEAR, LENGTH
from numsparse.ir.names import Names
from numsparse.ir.types import Opaque
from numsparse.ir.values import TRUE, Op, Value, Var, and_then, negate, substitute, subvalues
from numsparse.notation.expr import Apply, distinct, nodes
from numsparse.plan.plan import Check, Plan

_HARMLESS = (s.Assign, s.If, h.FormTeam, h.Cut, h.Check, h.MultiplyMatrices, h.Spare, h.Free, h.Finish)
_GOES_ON = (s.Status.DONE, s.Status.INTERRUPTED, s.Status.SUSPECT)  # the last can't follow an early check


def _mentions(statement: s.Statement, var: Var) -> bool:
    return any(own.name == var.name for inner in s.walk((statement,)) for own in inner.reads)


class _Host:
    """A module's host, less what would make the arrays of the `given` results."""

    def __init__(self, module: h.Module, plan: Plan, given: Collection[int]) -> None:
        *statements, finish = module.host
        assert isinstance(finish, h.Finish)
        self.module, self.plan, self.results = module, plan, list(finish.results)
        self.values = {number: own for number in given if isinstance(own := finish.results[number][-1], Var)}
        self.checks = [check for launch in plan.launches for check in launch.checks]
        taken = [var.name for own in s.walk(module.host) for var in (*own.sets, *own.reads)]
        taken += (module.name, *(body.name for body in module.bodies), *(own.var.name for own in module.parameters))
        self.names = Names(lambda: (*module.reserved, *taken))
        self.zeroed: dict[int, bool] = {}  # for each given result whose values are allocated in one piece
        self.statements = [statement for statement in statements if not self._drops(statement)]

    def _drops(self, statement: s.Statement) -> bool:
        for number, values in self.values.items():
            match statement:
                case h.Allocate((made,), contents=h.Contents.ANYTHING | h.Contents.ZEROS) if made.name == values.name:
                    self.zeroed[number] = statement.contents is h.Contents.ZEROS
                    return True
                case h.CopyStructure(owner=owner, arrays=arrays) if owner is self.plan.results[number]:
                    self.results[number] = (*arrays, values)
                    return True
        return False

    def fields(self, name: str) -> list[Var]:
        return [own.var for own in self.module.parameters if own.role is Role.FIELD and own.name == name]

    def first_write(self, number: int) -> int:
        return next(place for place, own in enumerate(self.statements) if _mentions(own, self.values[number]))

    def pending_checks(self, place: int) -> list[Check]:
        rest = self.statements[place:]
        listed = {stage.tested_list for stage in self.plan.stages}  # tested whether or not they are known to be sound
        signs = {own: self.fields(own.tensor.name)[1 if own.tensor in listed else -1] for own in self.checks}
        return [own for own in self.checks if any(_mentions(one, signs[own]) for one in rest)]

    def can_refuse(self, statement: s.Statement) -> bool:
        if isinstance(statement, h.Allocate):
            return bool(statement.owner.dims)  # a scalar and its copies always fit
        if not isinstance(statement, h.Launch):
            return not isinstance(statement, _HARMLESS)
        inside = list(s.walk(statement.body.body))
        called = {own.operator for one in inside for own in subvalues(*one.values) if isinstance(own, Op)}
        parts = (node for stage in self.plan.stages for node in nodes(stage.body) if isinstance(node, Apply))
        raises = any(node.can_raise and node.operation in called for node in parts)
        stops = any(isinstance(own, s.Return) and own.status not in _GOES_ON for own in inside)
        return raises or stops or any(s.user_functions(statement.body.body))

    def suits(self, number: int) -> bool:
        if number not in self.zeroed:
            return False
        place = self.first_write(number)
        # Checking a whole matrix for a few of its fibres would cost more than the temporary.
        is_late = any(check.by_fibre for check in self.pending_checks(place))
        return not (is_late or any(map(self.can_refuse, s.walk(tuple(self.statements[place:])))))

    def _is_checked_late(self, place: int) -> Value:
        """A lone chunk of a lone launch may test its rows for itself, if it does so before it writes."""
        launch, *rest = self.statements[place:]
        if not isinstance(launch, h.Launch) or rest or any(self.zeroed.values()):
            return TRUE
        body = launch.body.body
        start = next(n for n, own in enumerate(body) if any(_mentions(own, var) for var in self.values.values()))
        return TRUE if s.Return(s.Status.SUSPECT) in s.walk(body[start:]) else CHUNKS(launch.team) > 1

    def clearing(self, values: Var) -> s.Block:
        team = Var(self.names.claim("clearing_team"), Opaque.TEAM)
        lo, hi, *_ = own = tuple(Var(self.names.claim(name)) for name in ("lo", "hi", "chunk", "worker"))
        steps = s.Do(CLEAR(values, lo, hi)), s.Return(s.Status.DONE)
        body, count = s.Procedure(self.names.claim(f"clear_{values.name}"), own, (values,), steps), LENGTH(values)
        forming = h.FormTeam((team,), count // 4, self.plan.step_threads)
        return forming, h.CutEvenly((), team, count), h.Launch((), body, team, count)

    def early_checks(self, place: int, formats: dict[Var, Format]) -> Iterator[s.Statement]:
        sizes = {own.name: own.var for own in self.module.parameters if own.role is Role.SIZE}
        checks = self.pending_checks(place)
        for tensor in distinct(check.tensor for check in checks):
            ordered = any(check.ordered for check in checks if check.tensor is tensor)
            *arrays, _, checked = self.fields(tensor.name)
            formats[format := Var(self.names.claim(f"{tensor.name}_format"), Opaque.FORMAT)] = tensor.format
            shape = tuple(sizes[self.plan.model.size_name(dim)] for dim in tensor.dims)
            whole = h.Check((), format, shape, tuple(arrays), ordered, self.plan.step_threads)
            yield s.If(and_then(self._is_checked_late(place), negate(checked)), (whole, s.Assign(checked, TRUE)))


def _reading_from(launch: h.Launch, argument: Var, values: Var) -> h.Launch:
    """Loads from an input may be moved past any store, so those of an overwritten one go through the output."""
    body, by_name = launch.body, {var.name: var for var in launch.body.shared}
    if argument.name not in by_name:
        return launch
    change = functools.partial(substitute, replacements={by_name[argument.name]: by_name[values.name]})
    shared = tuple(var for var in body.shared if var.name != argument.name)
    return replace(launch, body=replace(body, shared=shared, body=s.map_values(body.body, change)))


def writing_in_place(module: h.Module, plan: Plan, wanted: Mapping[int, Collection[str]]) -> h.Module:
    """The module with a last parameter for the values of each `wanted` result that nothing can refuse once begun.

    `wanted` names the arguments whose values are that same array. A sparse result gives back its operand's structure.
    """
    host = _Host(module, plan, wanted)
    suited = {number: wanted[number] for number in wanted if host.suits(number)}
    if len(suited) < len(wanted):
        return writing_in_place(module, plan, suited)
    if not suited:
        return module
    statements, formats = host.statements, dict(module.formats)
    places = {number: host.first_write(number) for number in suited}
    before: dict[int, list[s.Statement]] = {place: [] for place in places.values()}
    before[min(before)] += host.early_checks(min(before), formats)
    for number, place in places.items():
        values = host.values[number]
        before[place] += host.clearing(values) if host.zeroed[number] else ()
        for tensor in plan.program.tensors:
            if tensor.name in suited[number] and isinstance(launch := statements[place], h.Launch):
                argument = host.fields(tensor.name)[len(tensor.format.array_names)]
                statements[place] = _reading_from(launch, argument, values)
    block = [own for place, statement in enumerate(statements) for own in (*before.get(place, ()), statement)]
    given = (Parameter(host.values[number], Role.OUT, number=number) for number in suited)
    finish = h.Finish((), tuple(host.results))
    return replace(module, parameters=(*module.parameters, *given), host=(*block, finish), formats=formats)
