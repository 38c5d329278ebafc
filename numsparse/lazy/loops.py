"""The loops in a function's bytecode that can be copied as they are."""

from collections.abc import Sequence

from bytecode import Instr, Label


def simple_loops(code: Sequence[object]) -> dict[int, int]:
    """The positions of the label and the last jump back of each loop in which no `try` or `with` begins or ends."""
    places = {item: number for number, item in enumerate(code) if isinstance(item, Label)}
    jumps = [(item.arg, number) for number, item in enumerate(code) if isinstance(item, Instr)]
    loops = {
        places[target]: number for target, number in jumps if isinstance(target, Label) and places[target] < number
    }
    return {
        first: last
        for first, last in loops.items()
        if isinstance(code[first + 1], Instr) and all(isinstance(item, Instr | Label) for item in code[first:last])
    }


def with_new_labels(code: Sequence[object]) -> list[object]:
    """A copy whose jumps within itself stay there."""
    labels = {item: Label() for item in code if isinstance(item, Label)}
    copied: list[object] = []
    for item in code:
        if isinstance(item, Label):
            copied.append(labels[item])
        elif isinstance(item, Instr):
            argument = labels.get(item.arg, item.arg) if isinstance(item.arg, Label) else item.arg
            copied.append(Instr(item.name, argument, location=item.location))
    return copied
