"""Running a team on another library's OpenMP threads, which would else spin beside ours after each of its loops."""

import ctypes

from llvmlite import binding, ir

from numsparse.runtime.jit.compiling import llvm_addresses
from numsparse.runtime.jit.entry import RUNNER_TYPE
from numsparse.runtime.jit.primitive import WORD
from numsparse.runtime.threads.numba_threads import may_use_openmp
from numsparse.runtime.threads.pool_code import ThreadCode

_PARALLEL = "numsparse_openmp_parallel"  # a symbol, because an address would not hold in the next process
_INT = ir.IntType(32)
_FLOAT_MODES_WORDS = 8  # room for a fenv_t
_TASK, _FRAME, _WORKERS, _NEXT, _FLOAT_MODES = map(WORD, range(5))  # the words of a launch


def _define_share(module: ir.Module) -> ir.Function:
    """`(launch)` is what each thread does. It takes workers until none is left, so any number of threads will do."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), "numsparse_share_workers")
    code, (launch,) = ThreadCode(function), function.args
    task, frame, workers = (code.load(code.gep(launch, [field])) for field in (_TASK, _FRAME, _WORKERS))
    worker, own_modes = code.alloca(WORD), code.alloca(WORD, _FLOAT_MODES_WORDS)

    def takes_one() -> ir.Value:
        code.store(code.atomic_rmw("add", code.gep(launch, [_NEXT]), WORD(1), "seq_cst"), worker)
        return code.holds(code.load(worker), "<", workers)

    code.call_c("fegetenv", own_modes)
    code.call_c("fesetenv", code.gep(launch, [_FLOAT_MODES]))
    with code.repeat(takes_one):
        code.run(task, frame, code.load(worker))
    code.call_c("fesetenv", own_modes)
    code.ret_void()
    return function


def _define_openmp_runner(module: ir.Module) -> ir.Function:
    share, function = _define_share(module), ir.Function(module, RUNNER_TYPE, "numsparse_run_on_openmp")
    code = ThreadCode(function)
    launch = code.alloca(WORD, _FLOAT_MODES.constant + _FLOAT_MODES_WORDS)
    for field, value in zip((_TASK, _FRAME, _WORKERS, _NEXT), (*function.args, WORD(0)), strict=True):
        code.store(value, code.gep(launch, [field]))
    code.call_c("fegetenv", code.gep(launch, [_FLOAT_MODES]))
    # A count of 0 means the library's own. With fewer, GNU's runtime would end the other threads.
    code.call_c(_PARALLEL, share, launch, _INT(0), _INT(0), result=ir.VoidType())
    code.ret(WORD(0))
    return function


def link_to(library: str) -> bool:
    """Take the OpenMP runtime that a loaded library uses, if it has one."""
    try:
        parallel = ctypes.CDLL(library).GOMP_parallel  # LLVM's and Intel's runtimes have this too
    except (OSError, AttributeError):
        return False
    binding.add_symbol(_PARALLEL, ctypes.cast(parallel, ctypes.c_void_p).value)
    return True


def runner() -> int:
    """After `link_to`, the address of the function `(task, frame, workers)`; 0 where that is not safe to run."""
    return llvm_addresses(_define_openmp_runner)[0] if may_use_openmp() else 0
