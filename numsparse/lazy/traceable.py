"""How rewritten code knows a jitted function."""

from collections.abc import Callable


class Traceable:
    """A callable whose work is a plain `function`, as a jitted one's is."""

    function: Callable[..., object]
    strict: bool
    receiver: tuple[object, ...] = ()  # the object whose method it is
