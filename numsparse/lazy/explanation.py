"""`Explanation`: what `explain` of a jitted function gives."""

import linecache
from collections import Counter
from dataclasses import dataclass, field

from numsparse.errors import Location
from numsparse.explain.document import Block, as_html, as_text, heading, listing, note, table, title
from numsparse.explain.report import Report
from numsparse.explain.wording import counted
from numsparse.kernel import Kernel
from numsparse.lazy.kinds import Value
from numsparse.lazy.nodes import Node


@dataclass
class FusedKernel:
    """A kernel that ran. `notation` defines it, given `np` and `ns`; `report` is its plan for the first call."""

    notation: str
    report: Report
    sizes: dict[str, int]
    lines: set[int] = field(default_factory=set)
    calls: int = 0


class Explanation:
    """One call of a jitted function. Print it in a terminal, or let a notebook display it.

    `kernels` are in the order of their first calls. `outside` counts how often each `(location, operation, reason)` ran
    in NumPy or SciPy. `source` is the generated Python of all the kernels.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.kernels: list[FusedKernel] = []
        self.outside: Counter[tuple[Location, str, str]] = Counter()

    def ran_kernel(self, text: str, kernel: Kernel, args: list[Value], sizes: dict, nodes: list[Node]) -> None:
        found = next((own for own in self.kernels if own.notation == text), None)
        if found is None:
            found = FusedKernel(text, kernel.explain(*args, sizes=sizes), sizes)
            self.kernels.append(found)
        found.lines.update(node.location.line for node in nodes if node.location)
        found.calls += 1

    def ran_outside(self, node: Node, reason: str) -> None:
        if node.location:
            self.note(node.form.name, reason, node.location)

    def note(self, what: str, reason: str, location: Location) -> None:
        self.outside[Location(location.file, location.line), what, reason] += 1

    @property
    def source(self) -> str:
        return "\n\n".join(kernel.report.source for kernel in self.kernels)

    def _blocks(self) -> list[Block]:
        blocks = [title(f"{self.name}: {counted(len(self.kernels), 'kernel')}")]
        for number, kernel in enumerate(self.kernels, 1):
            lines = ", ".join(map(str, sorted(kernel.lines)))
            plural = "s" * (len(kernel.lines) > 1)
            blocks.append(heading(f"Kernel {number}: line{plural} {lines}; {counted(kernel.calls, 'call')}"))
            blocks.append(listing("In index notation", kernel.notation, main=True))
            if kernel.sizes:
                blocks.append(note(f"It is called with sizes={kernel.sizes}."))
            blocks.append(listing("The loops, before the tuning passes", kernel.report.plain_loops, main=True))
            blocks.append(listing("The generated module", kernel.report.source))
        rows = [
            [str(place.line), linecache.getline(place.file, place.line).strip()[:40], what, reason, str(count)]
            for (place, what, reason), count in sorted(self.outside.items(), key=lambda item: item[0][0].line)
        ]
        blocks.append(heading("Outside the kernels"))
        blocks.append(table(["line", "", "operation", "why", "times"], rows, numbers=1) if rows else note("Nothing."))
        return blocks

    def __str__(self) -> str:
        return as_text(self._blocks())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self._blocks())
