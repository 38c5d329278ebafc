"""One call of a jitted function: the stand-ins that it holds, and when they get their values."""

import threading
from collections.abc import Callable, Iterable

from numsparse.errors import KernelError, caller_location
from numsparse.lazy.evaluation import Log, Target, evaluate
from numsparse.lazy.forms import NoGainError, NotCompiledError, Work
from numsparse.lazy.kinds import ARRAYS, Value
from numsparse.lazy.memory import buffers, overlaps
from numsparse.lazy.nodes import Node
from numsparse.lazy.tidiness import doubt

_IDLE = 6  # steps that compute nothing; one that computes without gain counts as three


class StandIn:
    """A result that may not be computed yet. It is only ever in a local variable, or an operand, of rewritten code."""

    __slots__ = ("node", "recording")

    def __init__(self, node: Node, recording: "Recording") -> None:
        self.node, self.recording = node, recording
        node.uses += 1
        recording.held[id(self)] = node

    def __del__(self) -> None:
        self.recording.held.pop(id(self), None)
        self.node.release()

    def become(self, other: "StandIn") -> None:
        """Stand for another's value from now on, as after an update in place."""
        old = self.node
        StandIn.__init__(self, other.node, self.recording)
        old.release()

    @property
    def is_private(self) -> bool:
        """Whether it has no memory yet, and no view that could tell an update in place from a new value."""
        node = self.node
        return node.is_pending and not (node.is_viewed or node.form.is_view)

    # For branches, and for whoever looks into a frame.

    def __bool__(self) -> bool:
        return bool(real(self))

    def __repr__(self) -> str:
        return repr(real(self))

    def __str__(self) -> str:
        return str(real(self))

    def __array__(self, *args: Value, **kwargs: Value) -> Value:
        return real(self).__array__(*args, **kwargs)


def real(value: Value) -> Value:
    """What a stand-in stands for, computed now if it has not been; anything else as it is."""
    if type(value) is not StandIn:
        return value
    node = value.node
    if node.is_pending:
        value.recording.evaluate(node)
    return node.value


def is_array(value: Value) -> bool:
    return type(value) in ARRAYS or (type(value) is StandIn and bool(value.node.shape))


def _may_wait(node: Node) -> bool:
    """Whether it is better computed by its readers, and is no link of a chain that grows with each step of a loop."""
    return node.is_carried or ((node.spreads or node.form.formula.work is Work.FREE) and not node.reads_carried())


class Recording:
    """`held` has the node of each stand-in that may be without a value. Nothing is recorded once `is_stopped`."""

    __slots__ = ("evaluations", "gains", "held", "is_stopped", "log", "loops", "package", "strict")

    def __init__(self, package: str, strict: bool, log: Log | None) -> None:
        self.package, self.strict, self.log = package, strict, log
        self.held: dict[int, Node] = {}
        self.is_stopped = False
        self.evaluations = self.gains = 0  # the evaluations in which a kernel was worth its call are gains
        self.loops: dict[object, tuple[int, int, int]] = {}  # those counts at a loop's last step, and its idleness

    def evaluate(self, node: Node, target: Target | None = None) -> None:
        self.evaluations += 1
        self.gains += evaluate(node, self.log, target, bool(self.loops))

    def compute(self, wanted: Callable[[Node], object] | None = None) -> None:
        """Compute what later code can still use, or some of it. Older values go first, for newer ones to reuse."""
        for key, node in list(self.held.items()):
            if node.is_pending and (wanted is None or wanted(node)):
                self.evaluate(node)
            if not node.is_pending:
                self.held.pop(key, None)

    def before_write(self, arrays: Iterable[Value]) -> None:
        """Compute whatever still reads these real arrays."""
        written = tuple([part for array in arrays for part in buffers(array)])
        if self.held and written:
            self.compute(lambda node: any(overlaps(written, buffers(leaf)) for leaf in node.leaves(set())))
        for part in written:
            doubt(part)

    def before_step(self) -> None:
        """Give each step of a loop the same kernels, and keep no chain of steps in memory."""
        self.compute(lambda node: not _may_wait(node))
        for node in self.held.values():
            node.is_carried = True

    def is_idle(self, loop: object) -> bool:
        """Whether hooks have only slowed the last steps of a loop. If so, everything is computed."""
        evaluations, gains, idleness = self.loops.get(loop, (0, -1, 0))
        idleness = idleness + (1 if evaluations == self.evaluations else 3) if gains == self.gains else 0
        self.loops[loop] = self.evaluations, self.gains, idleness
        if idleness < _IDLE or self.strict or any(node.spreads and node.is_pending for node in self.held.values()):
            return False
        self.compute()
        self.runs_outside("the rest of the loop", NoGainError("no kernel gains on its steps"))
        return True

    def runs_outside(self, what: str, cause: NotCompiledError) -> None:
        if self.strict and not isinstance(cause, NoGainError):
            raise KernelError(f"{what} is not compiled: {cause.reason}; without strict=True it would run outside")
        if self.log:
            self.log.note(what, cause.reason, caller_location())


class _Current(threading.local):
    recording: Recording


current = _Current()
