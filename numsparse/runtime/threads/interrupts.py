"""Ctrl-C inside compiled loops.

Python runs its signal handlers only between bytecodes. During a launch that may be long, a few instructions of machine
code stand in for its SIGINT handler and raise a flag, which every loop around another loop polls.
"""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Iterator

import numpy as np
from llvmlite import binding, ir
from numba import types

from numsparse.runtime.jit.compiling import llvm_addresses
from numsparse.runtime.jit.primitive import WORD, Call, external_word, primitive

_SYMBOL = "numsparse_interrupted"
_flag = np.zeros(32, np.int64)[16:17]  # alone on its cache line
binding.add_symbol(_SYMBOL, _flag.ctypes.data)
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))


def _emit_poll(builder: ir.IRBuilder, call: Call) -> ir.Value:
    return builder.icmp_signed(
        "!=", builder.load_atomic(external_word(builder.module, _SYMBOL), "monotonic", 8), WORD(0)
    )


@primitive(lambda: (types.boolean,), _emit_poll)
def interrupted() -> bool:
    """Whether Ctrl-C was pressed."""
    return bool(_flag[0])


def _define_handler(module: ir.Module) -> ir.Function:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.IntType(32)]), f"{_SYMBOL}_handler")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.store_atomic(WORD(1), external_word(module, _SYMBOL), "monotonic", 8)
    builder.ret_void()
    return function


@contextlib.contextmanager
def watching_for_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt as soon as the loops notice Ctrl-C. A program's own handler is left in place."""
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_default or threading.current_thread() is not threading.main_thread():
        yield
        return
    own = _set_handler(signal.SIGINT, llvm_addresses(_define_handler)[0])
    try:
        yield
    finally:
        _set_handler(signal.SIGINT, own)
        if _flag[0]:
            _flag[0] = 0
            raise KeyboardInterrupt
