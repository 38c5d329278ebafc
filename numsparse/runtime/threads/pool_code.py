"""The machine code of the thread pool. It is built in LLVM directly, which takes a tenth of Numba's time.

A launch offers a ticket for each worker but the first. The caller is the first worker, and then takes the tickets that
are left, so it waits only for work that a helper has begun. Idle helpers sleep. One launch at a time has the helpers;
any other runs its workers in turn, which gives the same bits.

Locks are CPython's own, which work on every platform and need no GIL. Each serves as a signal: it is held, and whoever
waits on it goes on when another thread releases it.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

from llvmlite import ir

from numsparse.runtime.compat import cgutils
from numsparse.runtime.jit.entry import RUNNER_TYPE, TASK_TYPE
from numsparse.runtime.jit.primitive import WORD, external_word

# The words of the shared state. Helpers count from 1, and each has ROW words that start with IDLE and SIGNAL.
# FLOAT_MODES, a fenv_t, takes the rest of the first row.
BUSY, HELPERS, TASK, FRAME, WORKERS, TICKETS, UNFINISHED, DONE, CPU, FLOAT_MODES = range(10)
IDLE, SIGNAL = range(2)
ROW = 16
STATE = "numsparse_pool"  # a symbol, because an address would not hold in the next process

# Tries at a lock before sleeping, at some 25 ns each. The caller outlasts a usual chunk. A helper only bridges the gap
# between two launches or short calls: beside BLAS, the time that it spins is taken from its share of the core.
_CALLER_SPINS, _HELPER_SPINS = 4000, 500

_INT, _CPU_SET = ir.IntType(32), ir.IntType(1024)
Word: TypeAlias = ir.Value | int


def _word(value: Word) -> ir.Value:
    return WORD(value) if isinstance(value, int) else value


class ThreadCode(ir.IRBuilder):
    """Builds what one thread does. All use of the state is atomic, and `update` gives what the word held before."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function.append_basic_block())
        self.state = external_word(self.module, STATE)

    def word(self, field: int, row: Word = 0) -> ir.Value:
        return self.gep(self.state, [self.add(self.mul(_word(row), WORD(ROW)), WORD(field))])

    def read(self, field: int, row: Word = 0) -> ir.Value:
        return self.load_atomic(self.word(field, row), "seq_cst", 8)

    def update(self, operation: str, field: int, value: Word, row: Word = 0) -> ir.Value:
        return self.atomic_rmw(operation, self.word(field, row), _word(value), "seq_cst")

    def holds(self, left: Word, comparison: str, right: Word) -> ir.Value:
        return self.icmp_signed(comparison, _word(left), _word(right))

    def call_c(self, name: str, *args: ir.Value, result: ir.Type = _INT) -> ir.Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), args)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], ir.Value]) -> Iterator[None]:
        test, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        self.cbranch(condition(), body, after)
        self.position_at_end(body)
        yield
        self.branch(test)
        self.position_at_end(after)

    def wait(self, lock: ir.Value, spins: int) -> None:
        tries = cgutils.alloca_once_value(self, WORD(0))

        def is_held() -> ir.Value:
            sleeps = self.zext(self.holds(self.load(tries), ">=", spins), _INT)
            return self.holds(self.call_c("PyThread_acquire_lock", lock, sleeps), "==", _INT(0))

        with self.repeat(is_held):
            self.store(self.add(self.load(tries), WORD(1)), tries)

    def release(self, lock: ir.Value) -> None:
        self.call_c("PyThread_release_lock", lock, result=ir.VoidType())

    def wake(self, helper: ir.Value) -> None:
        exists = self.holds(helper, "<=", self.read(HELPERS))
        with self.if_then(exists), self.if_then(self.holds(self.update("xchg", IDLE, 0, helper), "!=", 0)):
            self.release(self.read(SIGNAL, helper))

    def wake_next(self, thread: Word) -> None:
        """Each thread wakes two more, so that none makes many system calls."""
        with cgutils.for_range(self, WORD(2)) as loop:
            helper = self.add(self.mul(_word(thread), WORD(2)), self.add(loop.index, WORD(1)))
            with self.if_then(self.holds(helper, "<", self.read(WORKERS))):
                self.wake(helper)

    def run(self, task: ir.Value, frame: ir.Value, worker: Word) -> None:
        self.call(self.inttoptr(task, TASK_TYPE.as_pointer()), [frame, _word(worker)])

    def use_tickets(self, helper: ir.Value | None = None) -> None:
        with self.repeat(lambda: self.holds(self.read(TICKETS), ">", 0)):
            ticket = self.read(TICKETS)
            with self.if_then(self.holds(ticket, ">", 0)):
                taken = self.cmpxchg(self.word(TICKETS), ticket, self.sub(ticket, WORD(1)), "seq_cst")
                # A launch can't end before its tickets are used, so its words are read only once one is ours.
                with self.if_then(self.extract_value(taken, 1)):
                    if helper:
                        self.wake_next(helper)
                        # Such as flushing denormals to zero: the bits must not depend on which thread ran a chunk.
                        self.call_c("fesetenv", self.word(FLOAT_MODES))
                    self.run(self.read(TASK), self.read(FRAME), self.sub(self.read(WORKERS), ticket))
                    with self.if_then(self.holds(self.update("sub", UNFINISHED, 1), "==", 1)):
                        self.release(self.read(DONE))

    def current_cpu(self) -> ir.Value:
        return self.sext(self.call_c("sched_getcpu"), WORD) if sys.platform == "linux" else WORD(-1)

    def leave_callers_cpu(self) -> None:
        """Linux wakes a helper there if no CPU is idle, as beside BLAS's spinning threads. No lasting mask is set."""
        if sys.platform != "linux":
            return
        cpu = self.read(CPU)
        fits = self.icmp_unsigned("<", cpu, WORD(_CPU_SET.width))
        with self.if_then(self.and_(fits, self.holds(cpu, "==", self.current_cpu()))):
            allowed, others = (cgutils.alloca_once_value(self, _CPU_SET(0)) for _ in range(2))
            thread = _INT(0), WORD(_CPU_SET.width // 8)
            self.call_c("sched_getaffinity", *thread, allowed)
            callers = self.shl(_CPU_SET(1), self.zext(cpu, _CPU_SET))
            self.store(self.and_(self.load(allowed), self.not_(callers)), others)
            for cpus in (others, allowed):  # the system refuses an empty set
                self.call_c("sched_setaffinity", *thread, cpus)


def define_runner(module: ir.Module) -> ir.Function:
    """`(task, frame, workers)` calls `task(frame, worker)` once for each worker."""
    function = ir.Function(module, RUNNER_TYPE, "numsparse_run_workers")
    code, (task, frame, workers) = ThreadCode(function), function.args
    with code.if_else(code.holds(code.update("xchg", BUSY, 1), "!=", 0)) as (taken, free):
        with taken, cgutils.for_range(code, workers) as loop:
            code.run(task, frame, loop.index)
        with free:
            code.call_c("fegetenv", code.word(FLOAT_MODES))
            launch = {CPU: code.current_cpu(), TASK: task, FRAME: frame, WORKERS: workers, UNFINISHED: workers}
            for field, value in (*launch.items(), (TICKETS, code.sub(workers, WORD(1)))):
                code.update("xchg", field, value)
            code.wake_next(0)
            code.run(task, frame, 0)
            code.use_tickets()
            with code.if_then(code.holds(code.update("sub", UNFINISHED, 1), "!=", 1)):
                code.wait(code.read(DONE), _CALLER_SPINS)
            code.update("xchg", BUSY, 0)
    code.ret(WORD(0))
    return function


def define_helper(module: ir.Module) -> ir.Function:
    """`(helper)` is the whole life of a helper thread."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD]), "numsparse_help")
    code, (helper,) = ThreadCode(function), function.args
    with code.repeat(lambda: cgutils.true_bit):
        code.update("xchg", IDLE, 1, helper)
        with code.if_then(code.holds(code.read(TICKETS), ">", 0)):  # a launch came before this helper was idle
            code.wake(helper)
        code.wait(code.read(SIGNAL, helper), _HELPER_SPINS)
        code.leave_callers_cpu()
        code.use_tickets(helper)
    code.ret_void()
    return function
