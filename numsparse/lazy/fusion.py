"""Which nodes of a graph are stored, and which are computed within the kernel that reads them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from numsparse.lazy.forms import Form, Subscripts, Work
from numsparse.lazy.graphs import Entry, Graph
from numsparse.lazy.kinds import COMPILED_FORMATS

_MOST_OPERATIONS = 20  # in one kernel; planning and compiling grow faster than they do
_BLAS = "dense products stay in BLAS"
_DENSE = "NumPy is as fast for a single dense operation, or small ones"
VIEW = "it is a view"


class Stage(NamedTuple):
    """A stored node and those fused into it. With a `reason`, each of them runs in NumPy or SciPy instead."""

    position: int
    fused: tuple[int, ...]
    reason: str


class _Read(NamedTuple):
    stage: int
    subscripts: Subscripts
    loops: tuple[str, ...]  # around the read, outermost first
    is_sampled: bool
    needs_storage: bool = False
    beside: frozenset[int] = frozenset()  # the sparse arrays that its readers read by other ways


def _without_kernel(form: Form) -> str:
    """Why a stored node is never the result of a kernel; "" if it can be."""
    result, is_from_sparse = form.result, any(kind.format for kind in form.operands)
    if form.is_view:
        return VIEW
    if form.is_dense and form.formula.work is Work.PRODUCT:
        return _BLAS
    if form.formula.never_fused:
        return "NumPy has this function in SIMD lanes"
    if result.untidy:
        return "a kernel would sort the entries, which SciPy leaves in their order"
    if result.format and result.dtype == bool and not form.formula.drops_zeros and is_from_sparse:
        return "a kernel would store no False, which SciPy does here"
    if result.format and result.format not in (COMPILED_FORMATS if result.ndim == 2 else ("coo",)):
        return f"the result is {result.format.upper()}"
    return ""


def _sparse_sources(graph: Graph) -> list[frozenset[int]]:
    """For each position, the sparse arrays that it is, or is computed from."""
    found = [frozenset[int]()] * len(graph.entries)
    for position, entry in enumerate(graph.entries):
        if entry:
            for operand, kind in zip(entry.operands, entry.form.operands, strict=True):
                if kind.format and not graph.entries[operand]:
                    found[operand] = frozenset([operand])
                found[position] |= found[operand]
    return found


def _are_plain(subscripts: Subscripts) -> bool:
    """Whether each is an index of its own."""
    return len({index for index in subscripts if index != "0" and "{" not in index}) == len(subscripts)


def _may_fuse(entry: Entry, read: _Read, sources: frozenset[int]) -> bool:
    """Whether computing a node where it is read does no more work than storing it would."""
    form = entry.form
    if read.needs_storage or form.formula.is_sweep or (form.formula.never_fused and not read.is_sampled):
        return False
    if form.formula.binds_axes and not _are_plain(read.subscripts):
        return False
    if form.is_dense and form.formula.work is Work.PRODUCT:
        return read.is_sampled and entry.spreads
    own = {index for index in read.subscripts if index != "0"}
    if len(own) == 1 and sources & read.beside and not form.is_dense and form.formula.work is not Work.GATHER:
        return True  # the planner may then pass over the matrix once
    return bool(form.result.format) or own == set(read.loops[: len(own)])  # else inner loops would repeat it


def _operand_reads(
    position: int, entry: Entry, read: _Read, sources: list[frozenset[int]]
) -> Iterator[tuple[int, _Read]]:
    form, formula = entry.form, entry.form.formula
    indices = dict(zip(formula.axes, read.subscripts, strict=True))
    inner = {label: f"{position}{label}{read.subscripts}" for label in form.sources if label not in indices}
    indices |= inner
    # The loops of a reduction are not repeated for those that it doesn't depend on.
    loops = (*(index for index in read.loops if index in read.subscripts), *inner.values()) if inner else read.loops
    multiplies_sparse = formula.work is Work.PRODUCT and all(kind.format for kind in form.operands)
    passes_mask = formula.work in (Work.FREE, Work.MAP) and read.is_sampled
    for number, (operand, labels) in enumerate(zip(entry.operands, formula.reads, strict=True)):
        subscripts = tuple(indices.get(label, label if label == "0" else f"{position}{label}") for label in labels)
        is_whole = len(set(subscripts) - {"0"}) > 1
        is_sampled = (is_whole and passes_mask) or number in formula.samples
        if formula.work is Work.GATHER:
            yield operand, _Read(read.stage, subscripts, subscripts, is_sampled, needs_storage=not is_sampled)
        else:
            beside = read.beside.union(*(sources[other] for other in entry.operands if other != operand))
            yield operand, _Read(read.stage, subscripts, loops, is_sampled, multiplies_sparse, beside)


def _needless(entries: list[Entry]) -> str:
    """Why a kernel for these nodes would gain nothing; "" if it would."""
    working = [entry.form for entry in entries if entry.form.formula.work is not Work.FREE]
    if all(entry.form.is_dense for entry in entries):
        computing = [form.formula for form in working if not form.formula.only_fused]
        # Sparing a copy doesn't make up for NumPy's lanes in `max` and its kin.
        is_extreme = all(own.is_extreme for own in computing)
        gains = len(computing if is_extreme else working) > 1 or any(own.is_dot for own in computing)
        return "" if gains and any(entry.is_large for entry in entries) else _DENSE
    sparse = [kind for entry in entries for kind in entry.form.operands if kind.format]
    is_banded = all(kind.format == "dia" for kind in sparse) and not all(kind.diagonal for kind in sparse)
    if is_banded and entries[0].form.result.format:
        return "SciPy works on whole diagonals"
    return "it only copies or counts" if all(entry.form.formula.only_fused for entry in entries) else ""


def stages(graph: Graph) -> list[Stage]:
    """The stages that compute a graph's last node, in the order to run them."""
    reads: dict[int, set[_Read]] = defaultdict(set)
    members: dict[int, dict[int, Entry]] = {}
    reasons: dict[int, str] = {}
    stored, sizes, sources = {len(graph.entries) - 1}, Counter[int](), _sparse_sources(graph)
    for position, entry in reversed(list(enumerate(graph.entries))):
        if not entry:
            continue
        form, own = entry.form, reads[position]
        if form.formula.work is not Work.FREE:
            # What masks sample is cheaper to compute for each of them than once in full.
            is_sampled = entry.spreads and all(read.is_sampled for read in own)
            is_reused = position in graph.shared or len({read[:2] for read in own}) > 1
            if (is_reused and not is_sampled) or not all(_may_fuse(entry, read, sources[position]) for read in own):
                stored.add(position)
        if any(sizes[read.stage] + len(own) > _MOST_OPERATIONS for read in own):
            stored.add(position)
        if position in stored:
            members[position] = {position: entry}
            reasons[position] = _without_kernel(form)
            if reasons[position]:
                stored.update(entry.operands)
                continue
            axes = tuple(f"{position}{label}" if label else "0" for label in form.formula.axes)
            by_columns = form.result.format == "csc" or form.result.fortran
            loops = tuple(index for index in (axes[::-1] if by_columns else axes) if index != "0")
            own = {_Read(position, axes, loops, False)}
        for read in own:
            members[read.stage][position] = entry
            sizes[read.stage] += 1
            for operand, inner in _operand_reads(position, entry, read, sources):
                reads[operand].add(inner)
    return [
        Stage(position, tuple(sorted(own)), reasons[position] or _needless(list(own.values())))
        for position, own in sorted(members.items())
    ]
