"""The warnings about a plan that wastes work or fills a sparse result, each with a cure in the kernel's own terms."""

from collections.abc import Iterator
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.expr import BOOL, Access, Apply, Const, Expr, Reduce
from numsparse.notation.folds import Fold, rename_free
from numsparse.notation.node import per_node
from numsparse.notation.origin import auxiliary
from numsparse.notation.presence import ALWAYS, Leaf, fold_formula, presence
from numsparse.notation.program import Definition, Program
from numsparse.notation.show import pasteable, show, written_name
from numsparse.plan.nests import Intermediate, shown_name
from numsparse.plan.plan import Plan
from numsparse.plan.waste import Waste, absent_where_false, waste_of
from numsparse.transform.backgrounds import is_index_condition, is_match
from numsparse.transform.reductions import combined


def _write(new: str, old: Expr) -> str:
    return f"write `{new}` in place of `{pasteable(old)}`"


def _names(expr: Expr) -> list[str]:
    return [show(index) for index in expr.free]


def _nodes(program: Program) -> Iterator[Expr]:
    return (node for definition in program.definitions() for node in e.nodes(definition.expr))


@per_node
def _folded(expr: Expr) -> Expr:
    """A user's expression with folds over private indices for its sums, as presence formulas need."""
    node = expr.mapped(_folded)
    if isinstance(node, Reduce) and node.operation.ignores_zero and not node.initial:
        private = {index: e.IndexVar(auxiliary("summed", n), node.depth) for n, index in enumerate(node.over)}
        body = rename_free(e.Select(node.body, node.where) if node.where else node.body, private)
        return Fold(node.operation, body, tuple(private.values()))
    return node


def _is_sparse(expr: Expr, along: str | None = None) -> bool:
    """Whether an expression is absent wherever its sparse operands are, or those of them that vary `along` an index."""

    def stays(leaf: Leaf) -> bool:
        if not isinstance(leaf, Access) or leaf.tensor.format.is_dense:
            return True
        return along is not None and along not in _names(leaf)

    where = presence(_folded(expr))
    return not fold_formula(where, stays, all, any) and (along is None or along in _names(expr))


def _sparse_parts(expr: Expr, along: str | None = None) -> list[Expr]:
    """The outermost sparse reads and sums below a node, of those that its own indices suffice to read."""
    parts = e.outermost(expr, lambda n: n is not expr and isinstance(n, Access | Reduce) and _is_sparse(n, along))
    return [part for part in parts if {*expr.free, *expr.binds}.issuperset(part.free)]


def _uncast(node: Expr) -> Expr:
    return _uncast(node.operands[0]) if isinstance(node, Apply) and node.operation == algebra.CAST else node


def _compared_values(expr: Expr) -> list[Expr]:
    """The conditions on indices that an expression computes with, where it could mask with them."""

    @per_node
    def is_condition(node: Expr) -> bool:
        joins = isinstance(node, Apply) and node.operation in (algebra.AND, algebra.OR)
        return is_index_condition(node) or (joins and all(map(is_condition, node.children)))

    def values(node: Expr) -> tuple[Expr, ...]:
        if isinstance(node, e.Select | Reduce | e.Where):
            return node.children[1:] if isinstance(node, e.Where) else node.children[:1]
        return () if is_condition(node) else node.children

    reached = {expr}
    for node in reversed(e.nodes(expr)):
        reached.update(values(node) if node in reached else ())
    return [node for node in e.nodes(expr) if node in reached and is_condition(node)]


def _masking_cure(expr: Expr) -> str | None:
    """The cure for an expression that is present everywhere only because a condition on indices is False."""
    conditions = _compared_values(expr)
    if not conditions or presence(_folded(absent_where_false(expr))) is ALWAYS:
        return None
    # True and not 1, which would widen float32.
    cures = (_write(f"ns.select(True, {pasteable(c)})", c) for c in conditions)
    return f"a comparison is False, not absent, where it fails, so {', and '.join(cures)}"


def _entries_of(expr: Expr, parts: list[Expr]) -> Expr:
    """A mask for the entries of an expression's sparse `parts`, with those that a term such as `i == j` adds."""
    sums = (n for n in e.nodes(expr) if isinstance(n, Apply) and len(n.operation.signs) > 1)
    added = e.distinct(condition for node in sums for condition in _compared_values(node))
    return combined(algebra.OR, (*map(e.Stored, parts), *added))


def fill_warning(program: Program, when: str = "") -> str:
    """The warning for a typed program with a sparse result that is never absent."""
    sparse = [result.expr for result in program.results if not result.format.is_dense]
    expr = next((expr for expr in sparse if presence(_folded(expr)) is ALWAYS), sparse[0])
    cure = _masking_cure(expr)
    if cure is None:
        parts = _sparse_parts(expr)
        meant = "if only stored entries are meant" if parts else "to leave out its zeros"
        mask = _entries_of(expr, parts) if parts else Apply(algebra.NOT_EQUAL, (expr, Const(0)))
        cure = f"make it Dense, or, {meant}, {_write(pasteable(e.Select(expr, mask)), expr)}"
    return f"{program.name}: {when}the sparse result is never absent, so it stores every entry; {cure}"


def _operand_names(expr: Expr) -> set[str]:
    """The user's tensors that a planned expression reads, through the planner's copies and temporaries."""
    names = set()
    for read in e.accesses(expr):
        tensor = read.tensor.original
        names |= _operand_names(tensor.definition.expr) if isinstance(tensor.producer, Definition) else set()
        names |= set() if isinstance(tensor.producer, Intermediate) else {tensor.name}
    return names


def _condition_cure(program: Program, condition: Apply) -> str:
    """For a condition that the loops test. As a mask, or else as a sparse tensor, it is solved."""
    sides = [_uncast(side) for side in condition.operands]
    if is_match(condition) and any(side.dtype.kind == "f" for side in sides):
        texts = [f"ns.cast({pasteable(s)}, np.int64)" if s.dtype.kind == "f" else pasteable(s) for s in sides]
        return f"if the labels are whole numbers, {_write(' == '.join(texts), condition)}"
    bodies = [node.body for node in _nodes(program) if isinstance(node, Reduce)]
    bodies += [definition.expr for definition in program.definitions()]
    users = (body for body in bodies if any(condition in e.nodes(value) for value in _compared_values(body)))
    axes, format = ", ".join(_names(condition)), "CSR" if len(condition.free) == 2 else "COO"
    stored = f"ns.let(ns.{format}[{axes}], {pasteable(condition)})[{axes}]"
    return next(filter(None, map(_masking_cure, users)), _write(stored, condition))


def _range_test_advice(read: Access) -> str:
    name, text = written_name(read.tensor.name), pasteable(read)
    cure = f"if it stays in range, {_write(f'ns.pad({name}){text.removeprefix(name)}', read)}"
    return f"the range of `{text}` is tested at each point, even where its value is not needed; {cure}"


def _absence_advice(program: Program, filler: Expr, along: str) -> str:
    """For the node at which absent points come to count."""
    parts = _sparse_parts(filler, along)
    around = (node for node in _nodes(program) if isinstance(node, Reduce) and filler in e.nodes(node))
    total = next((node for node in around if along in map(show, node.over)), None)
    mask = _entries_of(total or filler, parts)
    cure = _masking_cure(filler)
    compares = isinstance(filler, Apply) and filler.operation in algebra.COMPARISONS
    # A comparison of sparse values and constants holds for 0, or it would be absent there.
    if not cure and compares and not all(side.constant or _is_sparse(side, along) for side in filler.children):
        cure = f"if it is false for 0, {_write(pasteable(Apply(algebra.AND, (mask, filler))), filler)}"
    elif not cure and (compares or (isinstance(filler, Apply) and filler.dtype == BOOL and len(filler.operands) == 1)):
        cure = "apply this mask to a short list of candidates, such as those that ns.topk keeps"
    elif not cure:
        if total:
            kept: Expr = replace(total, where=Apply(algebra.AND, (total.where, mask)) if total.where else mask)
        else:
            kept = e.Select(filler, mask)
        expand = "multiply it out into sums of products, or, " if total and total.operation == algebra.ADD else ""
        cure = f"{expand}if only stored entries are meant, {_write(pasteable(kept), total or filler)}"
    return f"`{pasteable(filler)}` is computed even where `{'` and `'.join(map(pasteable, parts))}` is absent; {cure}"


def _is_filler(node: Expr, along: str) -> bool:
    """Whether the points at which a node's operands are absent count for it."""
    if isinstance(node, Reduce):
        # A reduction with one value for all its absent points counts them, unless `where` leaves some out.
        return along in map(show, node.over) and bool(node.where) and not node.operation.ignores_zero
    return along in _names(node) and not _is_sparse(node, along)


def _advice(plan: Plan, waste: Waste) -> str:
    program, along = plan.program, show(waste.index)
    if plan.model.facts.literal:
        return "A value is infinite or NaN, so its sum can't be multiplied out; mask or replace such values"
    if waste.gather:
        return _range_test_advice(waste.gather.read)
    conditions = {show(node) for node in waste.rare if isinstance(node, Apply)}
    operands = {name for node in waste.rare if not isinstance(node, Apply) for name in _operand_names(node)}
    for node in _nodes(program):
        inside = (child for child in node.children if operands & _operand_names(child) and _is_sparse(child, along))
        if any(inside) and _is_filler(node, along) and _sparse_parts(node, along):
            return _absence_advice(program, node, along)
    for node in _nodes(program):
        if isinstance(node, Apply) and along in _names(node) and show(node) in conditions:
            return f"`{pasteable(node)}` is tested at each point; {_condition_cure(program, node)}"
    bodies = (node.body for node in _nodes(program) if isinstance(node, Reduce))
    if cure := next(filter(None, map(_masking_cure, bodies)), None):
        return f"Zeros are stored: {cure}"
    rare = pasteable(waste.rare[0])
    if plan.model.options.as_keywords():
        return f"`{rare}` is mostly absent there; leave out the options, so that the planner may choose the loops"
    cure = "store it with ns.let in a sparse format whose last axis is the scanned one"
    return f"`{rare}` is mostly absent there; {cure}"


def _waste_warning(plan: Plan, waste: Waste) -> str:
    steps, entries = (f"{float(f'{count:.2g}'):,.0f}" for count in (waste.steps, waste.entries))
    return (
        f"{plan.program.name}: this call scans every {shown_name(waste.index) or 'coordinate'}, in about {steps} steps "
        f"for {entries} entries of operands and results. {_advice(plan, waste)}"
    )


def call_warning(plan: Plan) -> str | None:
    """The one thing to say before a call runs a plan, if anything."""
    if plan.fills:
        return fill_warning(plan.program, "with these arguments ")
    sparse = (node for own in plan.program.results if not own.format.is_dense for node in e.nodes(own.expr))
    for part in (part for node in sparse if isinstance(node, Concatenation) for part in node.parts):
        if presence(_folded(part)) is ALWAYS and not isinstance(part, Concatenation) and (cure := _masking_cure(part)):
            return f"{plan.program.name}: the part `{pasteable(part)}` stores every entry; {cure}"
    waste = waste_of(plan)
    return _waste_warning(plan, waste) if waste else None
