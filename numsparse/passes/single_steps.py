"""Running the body of a loop of one step, as over a singleton level, without the loop."""

from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, For, Jump, walk
from numsparse.passes.base import on_each


@on_each(For, inner_first=True)
def drop_single_steps(loop: For, names: Names) -> Block | None:
    """A loop with a jump stays, as that may be its own."""
    if loop.stop != loop.start + 1 or any(isinstance(statement, Jump) for statement in walk(loop.body)):
        return None
    return (Assign(loop.variable, loop.start), *loop.body)
