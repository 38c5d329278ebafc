"""Where a reduction meets no points, and where a product or quotient can tell its zero from absence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.affine import as_affine, as_expr
from numsparse.notation.constants import evaluate
from numsparse.notation.expr import BOOL, INT64, Affine, Apply, Const, Expr, IndexVar, Reduce
from numsparse.notation.folds import rename_free
from numsparse.notation.presence import ALWAYS, opposite, presence
from numsparse.transform.backgrounds import Rare
from numsparse.transform.bounds import constraints_of
from numsparse.transform.counting import conjuncts, excluded_by
from numsparse.transform.reductions import TRUE, combined, filled, fold, masked, operate

Cases = tuple[Expr, ...]  # conditions, of which one must hold
EVERYWHERE: Cases = (TRUE,)
_MOST_FORMS = 16  # elimination can square their number
_MOST_FACTORS = 4


def _factors(expr: Expr, room: int = _MOST_FACTORS) -> Iterator[Expr]:
    """A product's factors, as far as that parts their indices."""
    is_product = isinstance(expr, Apply) and expr.operation == algebra.MULTIPLY and room > 1
    if is_product and all(len(factor.free) < len(expr.free) for factor in expr.children):
        for factor in expr.children:
            yield from _factors(factor, room // 2)
    else:
        yield expr


def spoils_zero(operation: algebra.Operation, partner: Expr) -> Cases:
    """Conditions that cover the places where zero times `partner`, or divided by it, is not zero."""
    dtype = partner.dtype
    if any(isinstance(part, Apply) and part.can_raise for part in e.nodes(partner)):
        return EVERYWHERE
    factors = list(_factors(partner)) if dtype.kind == "f" else [partner]
    zero, cases = Const(0, dtype), list[Expr]()
    for factor in factors:
        # A product is no further from 1 than the same power of one of its factors.
        power = filled(factor)
        for _ in range((len(factors) - 1).bit_length()):
            power = operate(algebra.MULTIPLY, power, power)
        spoiled = Rare(algebra.NOT_EQUAL, (operate(operation, zero, power), zero), BOOL)
        if not all(isinstance(part, Const | Apply) for part in e.nodes(spoiled)):
            skips = operation == algebra.MULTIPLY and presence(factor) is not ALWAYS
            cases.append(masked(spoiled, e.Stored(factor)) if skips else spoiled)
        elif evaluate(spoiled, {}, {}):
            return EVERYWHERE
    return tuple(cases)


def _weighted_sum(*scaled: tuple[int, Affine], plus: int = 0) -> Affine:
    return as_affine(as_expr(Affine(constant=plus, atoms=tuple((as_expr(form), scale) for scale, form in scaled))))


def _below_size(index: IndexVar) -> Affine:
    return Affine(((index, 1),), 1, ((e.Size(index.name), -1),))


def _plainly_holds(form: Affine) -> bool:
    """Whether `form <= 0` for all indices and all sizes but 0."""
    highest = _weighted_sum((1, form), *((-scale, _below_size(index)) for index, scale in form.terms if scale > 0))
    shrinks = all(isinstance(atom, e.Size) and scale < 0 for atom, scale in highest.atoms)
    return shrinks and highest.constant + sum(scale for _, scale in highest.atoms) <= 0


def _linear_forms(condition: Expr, over: Sequence[IndexVar]) -> list[Affine]:
    """A condition as forms that must be at most 0, if it is linear in `over`."""
    is_equality = isinstance(condition, Apply) and condition.operation == algebra.EQUAL
    for spelling in (condition, *([operate(algebra.EQUAL, *condition.children[::-1])] if is_equality else [])):
        found = constraints_of(spelling)
        if any(c.form.strides for c in found):
            return []
        if not any(index in over for c in found for atom, _ in c.form.atoms for index in atom.free):
            return [_weighted_sum((sign, c.form)) for c in found for sign in ((1, -1) if c.exact else (1,))]
    return []


def _eliminated(
    forms: list[Affine], over: Sequence[IndexVar], denied: Sequence[Affine]
) -> tuple[list[Affine], bool] | None:
    """Forms without `over` that guarantee a point, and whether they are necessary too (Fourier-Motzkin elimination).

    Each `denied` equality rules out one value of an index, so its range must be that much longer.
    """
    exact = not denied
    for index in over:
        spare = sum(bool(form.coefficient(index)) for form in denied)
        forms = [*forms, Affine(((index, -1),)), _below_size(index)]
        lower = [(-form.coefficient(index), form) for form in forms if form.coefficient(index) < 0]
        upper = [(form.coefficient(index), form) for form in forms if form.coefficient(index) > 0]
        forms = [form for form in forms if not form.coefficient(index)]
        for a, low in lower:
            for b, high in upper:
                rounding = (a - 1) * (b - 1)
                exact = exact and not rounding
                forms.append(_weighted_sum((b, low), (a, high), plus=rounding + a * b * spare))
        forms = [form for form in e.distinct(forms) if not _plainly_holds(form)]
        if len(forms) > _MOST_FORMS or any(abs(form.constant) > 2**61 for form in forms):
            return None
    return forms, exact


def _exceeds_zero(form: Affine) -> Expr:
    needs_tiny_axis = not form.terms and [(type(atom), scale) for atom, scale in form.atoms] == [(e.Size, -1)]
    sides = as_expr(replace(form, constant=0)), Const(-form.constant, INT64)
    return (Rare if needs_tiny_axis else Apply)(algebra.GREATER, sides, BOOL)


def somewhere(condition: Expr, over: tuple[IndexVar, ...], *guards: Expr) -> Expr:
    """True if a condition holds at some point, and absent if not. It is not looked for unless all `guards` hold."""
    return fold(algebra.LOGICAL_OR, masked(TRUE, *guards, condition), over)


def _counted(data: list[Expr], denied: list[Expr], over: tuple[IndexVar, ...]) -> Expr:
    """How many points meet `data` and none of some equalities, each of which is solved and not searched for."""
    if denied:
        kept, lost = (_counted([*data, *more], denied[1:], over) for more in ((), denied[:1]))
        return operate(algebra.SUBTRACT, kept, lost)
    return filled(fold(algebra.ADD, masked(Const(1, INT64), *data), over))


def _own_place(mask: Expr, index: IndexVar) -> IndexVar | None:
    """The `i` of a mask such as `label[i] == label[j]`, which holds at `j = i`."""
    if not (isinstance(mask, Apply) and mask.operation == algebra.EQUAL and mask.operands[0].dtype.kind in "biu"):
        return None
    sides = ((other, {rename_free(side, {index: other}) for side in mask.operands}) for other in mask.free)
    return next((other for other, found in sides if other is not index and len(found) == 1), None)


def without_points(node: Reduce, needed: Callable[[Expr], Expr]) -> list[Cases]:
    """Where the mask of a reduction admits no point: wherever all the conditions of one item hold.

    A condition is searched only where `needed` gives true for it; elsewhere the answer may be wrong.
    No reduced index has size 0.
    """
    assert node.where
    over, conditions = node.over, list(conjuncts(node.where))
    inner = [condition for condition in conditions if any(index in over for index in condition.free)]
    found: list[Cases] = [(opposite(condition),) for condition in conditions if condition not in inner]
    bounds = {c: forms for c in inner if (forms := _linear_forms(c, over))}
    denied = {c: equal for c in inner if (equal := excluded_by(c)) and len(_linear_forms(equal, over)) == 2}
    data = [condition for condition in inner if condition not in bounds and condition not in denied]
    forms = [form for own in bounds.values() for form in own]
    excluded = [_linear_forms(equality, over)[0] for equality in denied.values()]
    mask = combined(algebra.AND, inner or EVERYWHERE)
    if not data and (left := _eliminated(forms, over, excluded)):
        gaps = [(_exceeds_zero(form),) for form in left[0]]
        if left[1]:
            return found + gaps
        return found + [(*gap, opposite(somewhere(mask, over, needed(mask), *gap))) for gap in gaps]
    if len(over) == 1 and (own := _own_place(mask, over[0])):
        beyond = operate(algebra.GREATER_EQUAL, own, e.Size(over[0].name))
        return [*found, (beyond, opposite(somewhere(mask, over, needed(mask), beyond)))]
    searched = [needed(combined(algebra.AND, data or EVERYWHERE)), *data]
    if len(over) == 1 and data and denied and not bounds and len(denied) <= 2:
        count = _counted(searched, list(denied.values()), over)
        return [*found, (operate(algebra.EQUAL, count, Const(0, INT64)),)]
    signs = {form.coefficient(over[0]) > 0 for form in forms}
    if len(over) == 1 and data and not denied and len(signs) == 1:
        # With bounds on one side only, the first or last point that the data admit decides for all.
        end = fold(algebra.MINIMUM if signs.pop() else algebra.MAXIMUM, masked(over[0], *searched), over)
        misses = (
            replace(form.without(*over), atoms=(*form.atoms, (filled(end), form.coefficient(over[0]))))
            for form in forms
        )
        return [*found, (opposite(e.Stored(end)),), *((_exceeds_zero(form),) for form in misses)]
    return [*found, (opposite(somewhere(mask, over, needed(mask))),)]
