"""Taking a matrix's rows in the groups that its level offers, with SIMD lanes across the rows of each."""

from dataclasses import replace

from numsparse.formats.level import Grouping
from numsparse.ir.statements import VectorHint
from numsparse.notation.expr import Access, nodes
from numsparse.notation.presence import presence, required
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, paths
from numsparse.plan.plan import Assembly, Launch, Partition, RowGroups, Split, Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.sites import sites_of
from numsparse.transform.bounds import constraints_of


def _takes_rows_in_any_order(stage: Stage) -> bool:
    """Whether the outermost loop is dense, runs over a chunk's whole range, and its steps may be reordered."""
    split, body = stage.split, stage.body
    if (
        not split
        or split.cut not in (Partition.EVEN, Partition.ROWS)
        or stage.tilings
        or stage.block
        or stage.takes_rows_singly
    ):
        return False
    loop, fills_row = stage.splittable_loops[0], isinstance(body, ScheduledFold) and body.row
    is_plain = loop.index is split.index and not (loop.streams or loop.solved or loop.lanes or fills_row)
    return is_plain and stage.method in (Assembly.DENSE, Assembly.PATTERN)


def _scatters_entries(stage: Stage, loop: Loop, path: LevelPath) -> bool:
    """Whether all work is for single entries of the level, so that a row costs nothing to leave and take up again."""
    if stage.loops[1:] != (loop,) or loop.lookups or not stage.accumulates:
        return False
    parts = nodes(stage.body)
    if any(isinstance(node, ScheduledFold) or stage.is_costly(node) or constraints_of(node) for node in parts):
        return False
    return any(isinstance(leaf, Access) and path in paths(leaf) for leaf in required(presence(stage.body)))


def _cut_height(split: Split | None) -> int:
    """The chunks start at multiples of this."""
    weights = split and split.cut is Partition.ROWS and split.path and split.path.level.weights
    return weights.height if weights else 1


def _grouped(stage: Stage, cut_height: int, model: CostModel) -> Stage:
    if not _takes_rows_in_any_order(stage):
        return stage
    rows = stage.splittable_loops[0].index
    for loop in (site.loop for site in sites_of(stage) if len(site.loop.streams) == 1 and rows in site.outer):
        path = loop.streams[0].storage
        if not (isinstance(path, LevelPath) and path.parent and (height := path.level.group_height)):
            continue
        is_whole = path.parent.whole_index(model.size_name) is rows and path.whole_index(model.size_name) is loop.index
        if is_whole and not (loop.guarded or path.tensor.view or cut_height % height):
            lanes = VectorHint(model.machine.group_bytes // max(stage.body.dtype.itemsize, 4))
            has_lanes = any(own.lanes for own in stage.all_loops())
            grouping = Grouping(None if has_lanes else lanes, _scatters_entries(stage, loop, path))
            # Where any rows make a group, lanes load whole vectors, and threads pay only for more entries.
            gain = model.machine.arithmetic_gain if grouping.lanes and height == 1 else 1
            return replace(stage, groups=RowGroups(rows, path, grouping), work=stage.work / gain)
    return stage


def with_groups(launch: Launch, model: CostModel) -> Launch:
    """Group the rows of each stage that walks whole rows of such a level, if the launch's chunks cut no group."""
    cut_height = _cut_height(launch.leader.split)
    return replace(launch, stages=tuple(_grouped(stage, cut_height, model) for stage in launch.stages))
