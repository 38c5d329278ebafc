"""The machine-code entry of a loop body: it packs the arguments and hands chunks to workers.

A body is compiled serially. A shared runner calls it by address, so a parallel kernel compiles as fast as a serial one.
The entry's first argument, the schedule, is an int64 array with the fields below and then the chunks' cuts.
"""

import ctypes
import functools
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numsparse.runtime import compat
from numsparse.runtime.compat import CompileResult, Context, Signature, TypingContext, cgutils
from numsparse.runtime.jit.compiling import dispatcher_of
from numsparse.runtime.jit.primitive import WORD, Call, for_numba, primitive

RUNNER, WORKERS, PINNED, FIRST, LAST, CUTS = range(6)
SCHEDULE_TYPE = types.Array(types.int64, 1, "C", readonly=True)

_LINE = 8  # words in a cache line
TASK_TYPE = ir.FunctionType(ir.VoidType(), [WORD, WORD])  # (frame, worker)
RUNNER_TYPE = ir.FunctionType(WORD, [WORD, WORD, WORD])  # (task, frame, workers)
_SCHEDULE, _EXTENT, _TAKEN, _STATUS, _ERROR_CODE, _ERROR, _ARGUMENTS = range(7)


def _emit_task_call(builder: ir.IRBuilder, call: Call) -> None:
    builder.call(builder.inttoptr(call.args[0], TASK_TYPE.as_pointer()), call.args[1:])


@primitive(lambda task, frame, worker: (types.none, *(types.int64,) * 3), _emit_task_call)
def call_task(task: int, frame: int, worker: int) -> None:
    """Run one worker's share of a frame."""
    ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(task)(frame, worker)


def _field(builder: ir.IRBuilder, frame: ir.Value, number: int) -> ir.Value:
    return cgutils.gep_inbounds(builder, frame, 0, number)


def _define_task(context: Context, module: ir.Module, body: CompileResult, frame_type: ir.Type) -> ir.Function:
    """A worker takes the chunks of its own block, which may still be in its cache, and then those left in the others.

    A pinned one takes every `workers`-th chunk.
    """
    task = ir.Function(module, TASK_TYPE, module.get_unique_name("task"))
    task.linkage = "internal"
    task.attributes.add("noinline")
    builder = ir.IRBuilder(task.append_basic_block())
    frame, worker = builder.inttoptr(task.args[0], frame_type.as_pointer()), task.args[1]
    schedule, extent, taken = (builder.load(_field(builder, frame, n)) for n in (_SCHEDULE, _EXTENT, _TAKEN))

    def read(index: ir.Value | int) -> ir.Value:
        return builder.load(builder.gep(schedule, [WORD(index) if isinstance(index, int) else index]))

    def cut(chunk: ir.Value, side: int) -> ir.Value:
        value = read(builder.add(chunk, WORD(CUTS + side)))
        return builder.select(builder.icmp_signed("<", value, extent), value, extent)

    def run(chunk: ir.Value) -> None:
        shared = [builder.load(_field(builder, frame, n)) for n in range(_ARGUMENTS, len(frame_type.elements))]
        callee = context.declare_function(module, body.fndesc)
        arguments = [cut(chunk, 0), cut(chunk, 1), chunk, worker, *shared]
        # Inlined, a body would share the registers with the loops here, and reload its own values at each step.
        outcome, status = context.call_conv.call_function(
            builder, callee, types.int64, body.signature.args, arguments, attrs=("noinline",)
        )
        with builder.if_then(outcome.is_error, likely=False):
            builder.store(outcome.code, _field(builder, frame, _ERROR_CODE))
            builder.store(outcome.excinfoptr, _field(builder, frame, _ERROR))
            builder.ret_void()
        with builder.if_then(builder.icmp_signed("!=", status, WORD(0)), likely=False):
            builder.store(status, _field(builder, frame, _STATUS))
            builder.ret_void()

    first, last, workers = read(FIRST), read(LAST), read(WORKERS)
    if_pinned = functools.partial(builder.select, builder.icmp_signed("!=", read(PINNED), WORD(0)))
    with cgutils.for_range(builder, if_pinned(WORD(1), workers)) as visit:
        block = builder.urem(builder.add(worker, visit.index), workers)
        start, stop = (
            builder.add(first, builder.udiv(builder.mul(builder.sub(last, first), edge), workers))
            for edge in (block, builder.add(block, WORD(1)))
        )
        start, stop = if_pinned(builder.add(first, worker), start), if_pinned(last, stop)
        counter, stride = builder.gep(taken, [builder.mul(block, WORD(_LINE))]), if_pinned(workers, WORD(1))
        with cgutils.for_range(builder, last) as turn:
            chunk = builder.add(start, builder.atomic_rmw("add", counter, stride, "monotonic"))
            with builder.if_then(builder.icmp_signed(">=", chunk, stop)):
                turn.do_break()
            run(chunk)
    builder.ret_void()
    return task


def _emit_entry(body: CompileResult, builder: ir.IRBuilder, call: Call) -> ir.Value:
    context, args, kinds, _ = call

    def bare(kind: types.Type, value: ir.Value) -> ir.Value:
        return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value

    schedule = bare(kinds[0], args[0])
    shared = [bare(*pair) for pair in zip(kinds[2], cgutils.unpack_tuple(builder, args[2]), strict=True)]
    runner, workers = (builder.load(builder.gep(schedule, [WORD(n)])) for n in (RUNNER, WORKERS))
    taken = builder.alloca(WORD, builder.mul(workers, WORD(_LINE)))  # how far each block has come
    cgutils.memset(builder, taken, builder.mul(workers, WORD(8 * _LINE)), 0)
    fields = [schedule, args[1], taken, WORD(0), ir.IntType(32)(0), compat.ERROR_POINTER(None), *shared]
    frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
    context.add_linking_libs([body.library])
    task = _define_task(context, builder.module, body, frame.type.pointee)

    frame_address = builder.ptrtoint(frame, WORD)
    with builder.if_else(builder.icmp_signed("==", runner, WORD(0))) as (in_turn, threaded):
        with in_turn, cgutils.for_range(builder, workers) as loop:
            builder.call(task, [frame_address, loop.index])
        with threaded:
            run_workers = builder.inttoptr(runner, RUNNER_TYPE.as_pointer())
            builder.call(run_workers, [builder.ptrtoint(task, WORD), frame_address, workers])
    code, error = (builder.load(_field(builder, frame, number)) for number in (_ERROR_CODE, _ERROR))
    compat.raise_if_failed(context, builder, code, error)
    return builder.load(_field(builder, frame, _STATUS))


def entry_function(body: Callable[..., int], parameters: tuple[types.Type, ...]) -> Callable[..., int]:
    """A Python function `(schedule, extent, *arguments)` that Numba compiles to run `body` over the chunks.

    The body is `(lo, hi, chunk, worker, *arguments)`, and `parameters` are the types of its arguments: pointers
    where the entry takes arrays.
    """
    compiled = dispatcher_of(body, no_cpython_wrapper=True, **compat.UNCOUNTED)

    @intrinsic
    def run_chunks(
        typing_context: TypingContext, schedule: types.Type, extent: types.Type, arguments: types.Type
    ) -> tuple[Signature, Callable[..., ir.Value]]:
        signature = types.int64(*(types.int64,) * 4, *parameters)
        compiled.compile(signature)
        result = compiled.overloads[signature.args]
        return types.int64(schedule, types.int64, arguments), for_numba(functools.partial(_emit_entry, result))

    names = "".join(f"a{number}, " for number in range(len(parameters)))
    namespace: dict = {"run_chunks": run_chunks, "__name__": __name__}
    exec(f"def entry(schedule, extent, {names}):\n    return run_chunks(schedule, extent, ({names}))", namespace)
    return namespace["entry"]
