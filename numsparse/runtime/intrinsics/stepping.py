"""`range` for loops of a few, unpredictable steps.

LLVM unrolls a counted loop eight times and adds a remainder loop. On a sparse row that is two mispredicted exits in
place of one, so this counter passes through an empty assembly statement that hides the trip count.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from numsparse.runtime.compat import Context, DataModelManager, IterNextResult, Signature, cgutils, iternext
from numsparse.runtime.jit.primitive import WORD, Call, hidden, primitive


class _Steps(types.SimpleIteratorType):
    """The type of what `steps` gives."""


@register_model(_Steps)
class _StepsModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: _Steps) -> None:
        fields = [("next", types.EphemeralPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, kind, fields)


def _emit_steps(builder: ir.IRBuilder, call: Call) -> ir.Value:
    start, stop, step, *_ = *call.args, WORD(1)
    return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, start), stop, step])


@primitive(lambda *bounds: (_Steps("steps", types.int64), *(types.int64,) * len(bounds)), _emit_steps)
def steps(start: int, stop: int, step: int = 1) -> range:
    """`range(start, stop, step)` for a positive step."""
    return range(start, stop, step)


@lower_builtin("iternext", _Steps)
@iternext
def _advance(
    context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value], result: IterNextResult
) -> None:
    state = context.make_helper(builder, signature.args[0], value=args[0])
    current = builder.load(state.next)
    is_valid = builder.icmp_signed("<", current, state.stop)
    result.set_valid(is_valid)
    with builder.if_then(is_valid):
        result.yield_(current)
        builder.store(builder.add(hidden(builder, current), state.step), state.next)
