"""Where a function's bytecode is done with the value of a local variable."""

from collections.abc import Sequence

from bytecode import Instr, Label, TryBegin, TryEnd


def _successors(code: Sequence[object]) -> list[list[int]]:
    places = {item: number for number, item in enumerate(code) if isinstance(item, Label)}
    found: list[list[int]] = []
    handlers: list[int] = []
    for number, item in enumerate(code):
        following = [number + 1] if number + 1 < len(code) else []
        if isinstance(item, TryBegin) and isinstance(item.target, Label):
            handlers = [places[item.target]]
        elif isinstance(item, TryEnd):
            handlers = []
        elif isinstance(item, Instr):
            jumps = [places[item.arg]] if isinstance(item.arg, Label) else []
            following = ([] if item.is_final() else following) + jumps + handlers
        found.append(following)
    return found


def last_uses(code: Sequence[object]) -> dict[int, str]:
    """The loads, by position, after which their variable is not read again until it is rebound."""
    reads: dict[int, str] = {}
    writes: dict[int, str] = {}
    for number, item in enumerate(code):
        if isinstance(item, Instr) and item.name.startswith(("LOAD_FAST", "STORE_FAST")) and isinstance(item.arg, str):
            (reads if item.name.startswith("LOAD") else writes)[number] = item.arg
    successors = _successors(code)
    before: list[set[str]] = [set() for _ in code]
    after, changed = list(before), True
    while changed:
        changed = False
        for number in reversed(range(len(code))):
            live = after[number] = set().union(*(before[following] for following in successors[number]))
            live = live | {reads[number]} if number in reads else live - {writes.get(number, "")}
            changed |= live != before[number]
            before[number] = live
    return {number: name for number, name in reads.items() if name not in after[number]}
