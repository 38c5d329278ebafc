"""Letting a dense target overwrite a temporary that it is the last to read."""

from collections.abc import Sequence

from numsparse.notation.expr import Access, Operand, accesses
from numsparse.plan.nests import SizeName, paths
from numsparse.plan.plan import Assembly, Launch, Stage
from numsparse.plan.stages.launches import follows_split


def _reads(stage: Stage, tensor: Operand) -> list[Access]:
    return [read for read in accesses(stage.body) if read.tensor is tensor]


def _overwrites(stage: Stage, tensor: Operand, size_name: SizeName) -> bool:
    """Whether a stage reads each place of a tensor only on its way to writing the same place of its own target."""
    places = {tuple(path.whole_index(size_name) for path in paths(read)) for read in _reads(stage, tensor)}
    return stage.writes_all_once and not stage.sweep and tensor.dtype == stage.target.dtype and places == {stage.axes}


def _overwriter(tensor: Operand, launches: Sequence[Launch], size_name: SizeName) -> Operand | None:
    readers = ([stage for stage in launch.stages if _reads(stage, tensor)] for launch in reversed(launches))
    *others, last = next(filter(None, readers), [None])
    if last is None or not _overwrites(last, tensor, size_name):
        return None
    # Fused stages run chunk by chunk, so none may read what another chunk has already overwritten.
    confined = all(follows_split(r, stage, size_name) for stage in (*others, last) for r in _reads(stage, tensor))
    return last.target if confined or not others else None


def aliases_of(launches: Sequence[Launch], results: Sequence[Operand], size_name: SizeName) -> dict[Operand, Operand]:
    """For each temporary that needs no array of its own, the later target in whose array it is computed."""
    aliases: dict[Operand, Operand] = {}
    overwriters = set()
    copied = {copy.original for launch in launches for copy in launch.copies}
    for stage in reversed([stage for launch in launches for stage in launch.stages]):
        is_own = stage.target not in (*results, *copied, *aliases) and stage.method is Assembly.DENSE
        if stage.axes and is_own:
            overwriter = _overwriter(stage.target, launches, size_name)
            if overwriter and overwriter not in overwriters:
                overwriters.add(overwriter)
                aliases[stage.target] = aliases.get(overwriter, overwriter)
        if stage.sweep:
            aliases[stage.sweep.state.tensor] = aliases.get(stage.target, stage.target)
    return aliases
