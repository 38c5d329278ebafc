"""What happens each time an index is bound: cursors move down, masks prune, and invariants are computed."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from numsparse.ir.values import TRUE, Value, all_of, any_of
from numsparse.lower.expressions import Evaluator
from numsparse.lower.rounds import scattered_values
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.notation.expr import Access, Expr, Select, Where, can_raise, nodes, outermost
from numsparse.notation.folds import Rank
from numsparse.notation.presence import Condition, Leaf, fold_formula, leaves, presence, required
from numsparse.plan.nests import LevelPath, ScheduledFold, paths
from numsparse.plan.streams import is_bound


def leaf_flag(leaf: Leaf, scope: Scope) -> Value:
    """False where a leaf of a presence formula is already known to fail."""
    if isinstance(leaf, Condition):
        found = scope.known.get(leaf.condition)
        return scope.simplified(all_of(found.present, found.value)) if found else TRUE
    if leaf in scope.known:
        return scope.simplified(scope.known[leaf].present)
    cursors = [scope.cursors[path] for path in paths(leaf) if path in scope.cursors] if isinstance(leaf, Access) else []
    return scope.simplified(cursors[-1].present) if cursors else TRUE


def may_be_present(expr: Expr, scope: Scope) -> Value:
    flag = fold_formula(presence(expr), lambda leaf: leaf_flag(leaf, scope), lambda f: all_of(*f), lambda f: any_of(*f))
    return scope.simplified(flag)


@dataclass
class Hoister:
    """Does all that can be done for `expr` with the indices bound so far. The guards that it opens go on `guards`."""

    evaluator: Evaluator
    fill_row: Callable[[ScheduledFold, Scope], None]
    scope: Scope
    guards: ExitStack

    def guard(self, flag: Value) -> None:
        flag = self.scope.simplified(flag)
        self.guards.enter_context(self.evaluator.code.when(flag))
        if flag != TRUE:
            self.scope.assume(flag)

    def prune(self, expr: Expr) -> None:
        """Skip the rest where something that the expression needs is missing; the cheap tests come first."""
        later: dict[Leaf, Expr] = {}
        for leaf in required(presence(expr)):
            node = leaf.condition if isinstance(leaf, Condition) else leaf
            if isinstance(leaf, Access):
                self.descend(leaf, needed=True)
            elif self.scope.is_ready(leaf.free):
                if self.evaluator.is_costly(node, self.scope):
                    later[leaf] = node
                else:
                    self.require(leaf)
        for leaf, node in later.items():
            if not can_raise(node) or node in self.unconditional(expr):
                self.require(leaf)

    def unconditional(self, expr: Expr) -> set[Expr]:
        """The nodes that count whatever conditions are still open."""
        found = {expr}
        for node in filter(found.__contains__, reversed(nodes(expr))):  # parents come first, and add their children
            is_open = isinstance(node, Select) and self.scope.known.get(node.keep) != MaybeValue(TRUE)
            found.update(node.children[1:] if is_open else node.children[: 1 if isinstance(node, Where) else None])
        return found

    def require(self, leaf: Leaf) -> None:
        if isinstance(leaf, Condition):
            self.guard(self.evaluator.true_where(leaf.condition, self.scope))
            self.scope.known[leaf.condition] = MaybeValue(TRUE)
        else:
            self.guard(self.evaluator.known(leaf, self.scope).present)

    def descend(self, read: Access, needed: bool = False) -> None:
        """Move a cursor down as far as its subscripts are bound, and prepare the next level."""
        scope, cursors = self.scope, self.evaluator.cursors
        for path in paths(read):
            is_risky = not needed and any(can_raise(atom) for atom, _ in path.subscript.atoms)
            if is_risky or not is_bound(path, scope.indices):
                if path.level.full and path.parent and path not in scope.starts:
                    cursors.hoist_start(path, scope)
                elif path in cursors.tabled and path not in scope.tables and path not in scope.value_tables:
                    self.fill_table(path)
                if needed and (table := scope.tables.get(path) or scope.value_tables.get(path)):
                    self.guard(table.start < table.stop)
                return
            cursor = cursors.resolve(path, scope)
            if needed:
                self.guard(cursor.present)
        if needed and read.tensor.format.has_fill:
            self.require(read)

    def fill_table(self, path: LevelPath) -> None:
        cursors, stage = self.evaluator.cursors, self.evaluator.stage
        if all(loop.unrolling.rounds for loop in stage.all_loops() if path in loop.lookups):
            self.guards.enter_context(scattered_values(cursors, path, self.scope))
        else:
            cursors.fill_table(path, self.scope)

    def hoist(self, expr: Expr) -> None:
        """Compute what the loops further in would otherwise repeat."""
        scope = self.scope

        def is_due(node: Expr) -> bool:
            is_ready = scope.is_ready(node.needs if isinstance(node, ScheduledFold) else node.free)
            return is_ready and not isinstance(node, Rank)  # which has no value, but only parts

        for node in outermost(expr, lambda part: isinstance(part, Access) or is_due(part)):
            if isinstance(node, Access) and node not in scope.known:
                self.descend(node)
        self.guard(may_be_present(expr, scope))
        safe = self.unconditional(expr) if can_raise(expr) else None
        for node in outermost(expr, is_due):
            if isinstance(node, ScheduledFold) and node.row and not scope.is_ready(node.free):
                if node.row not in scope.rows:
                    self.fill_row(node, scope)
            elif safe is None or node in safe or not can_raise(node):
                self.evaluator.known(node, scope)
        for node in (leaf.condition for leaf in leaves(presence(expr)) if isinstance(leaf, Condition)):
            if scope.is_ready(node.free) and not can_raise(node) and not self.evaluator.is_costly(node, scope):
                self.evaluator.known(node, scope)
        self.guard(may_be_present(expr, scope))
