"""Calling back into Python from compiled code.

`numba.objmode` does the same, but it pickles all that its block mentions and compiles the block at its first run.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numsparse.runtime.compat import Signature, TypingContext, cgutils
from numsparse.runtime.jit.primitive import Call, for_numba

_called: list[object] = []  # machine code holds the addresses of these


def through_interpreter(function: Callable[..., object], result_type: types.Type) -> object:
    """A function for compiled code that takes the GIL and calls `function` with the items of one tuple."""
    _called.append(function)

    def emit(builder: ir.IRBuilder, call: Call) -> ir.Value:
        context, (arguments,), (kind,), _ = call
        python = context.get_python_api(builder)
        environment = context.get_env_manager(builder)
        result = cgutils.alloca_once(builder, context.get_value_type(result_type), zfill=True)
        gil = python.gil_ensure()

        def stop_if(failed: ir.Value) -> None:
            with builder.if_then(failed, likely=False):
                python.gil_release(gil)
                context.call_conv.return_exc(builder)

        context.nrt.incref(builder, kind, arguments)  # boxing takes over one reference
        boxed = python.from_native_value(kind, arguments, environment)
        stop_if(cgutils.is_null(builder, boxed))
        callee = builder.bitcast(context.add_dynamic_addr(builder, id(function), info="kernel"), python.pyobj)
        returned = python.call(callee, boxed)
        python.decref(boxed)
        stop_if(cgutils.is_null(builder, returned))
        unboxed = python.to_native_value(result_type, returned)
        builder.store(unboxed.value, result)
        python.decref(returned)
        stop_if(unboxed.is_error)
        python.gil_release(gil)
        return builder.load(result)

    @intrinsic
    def call_python(typing_context: TypingContext, arguments: types.Type) -> tuple[Signature, object]:
        return result_type(arguments), for_numba(emit)

    return call_python
