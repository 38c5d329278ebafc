"""Subscripts whose indices are the digits of a number, as in `size(k) * i + k`, so that no two points meet."""

from collections import Counter
from collections.abc import Container

from numsparse.notation.expr import Affine, Expr, IndexVar, Size
from numsparse.notation.folds import Fold
from numsparse.notation.presence import presence
from numsparse.plan.facts import Facts
from numsparse.plan.nests import SizeName
from numsparse.transform.bounds import equalities
from numsparse.transform.counting import factors_of

Chain = tuple[IndexVar, ...]


def _steps_over(form: Affine, index: IndexVar, below: IndexVar, facts: Facts, size_name: SizeName) -> bool:
    """Whether a step of `index` moves a form further than all of the next lower digit does."""

    def factors(digit: IndexVar) -> Counter[Expr | str]:
        found = factors_of(stride.children[0]) if (stride := form.stride(digit)) else ()
        return Counter(size_name(IndexVar(own.name)) if isinstance(own, Size) else own for own in found)

    own, other = factors(index), factors(below)
    ratio = form.coefficient(index) / form.coefficient(below)
    if own == other:
        return ratio >= facts.bound(below)
    return ratio >= 1 and own == other + Counter([size_name(below)])


def digits_of(form: Affine, indices: Container[IndexVar], facts: Facts, size_name: SizeName) -> Chain | None:
    """Some of a form's indices, the most significant first, if it gives each of their points a number of its own."""
    rest, found = [index for index in form.free if index in indices], tuple[IndexVar, ...]()
    if not all(map(form.coefficient, rest)):
        return None
    rest.sort(key=lambda index: (bool(form.stride(index)), abs(form.coefficient(index))))
    while rest:
        digit = next(
            (index for index in rest if not found or _steps_over(form, index, found[0], facts, size_name)), None
        )
        if digit is None:
            return None
        rest.remove(digit)
        found = (digit, *found)
    return found


def only_renumbers(node: Fold, facts: Facts, size_name: SizeName) -> bool:
    """Whether a sum has one term at most, as its indices are all digits. No other way to write it saves work."""
    forms = (own.form for own in equalities(presence(node.body)) if own.form.strides)
    return {index for form in forms for index in digits_of(form, node.over, facts, size_name) or ()} == set(node.over)


def ascending_order(node: Fold, axes: Chain, facts: Facts, size_name: SizeName) -> Chain | None:
    """Loops that meet each place of a target at most once and in the order of its `axes`, if a sum has such."""
    if not axes:
        return None
    *outer, last = axes
    fixed: Chain = ()  # the outer axes leave these one value
    moving: Chain | None = None
    for form in sorted((own.form for own in equalities(presence(node.body))), key=lambda form: last in form.free):
        digits = digits_of(form, set(node.over) - set(fixed), facts, size_name)
        if digits is not None and last not in form.free:
            fixed += digits
        elif digits and moving is None and form.coefficient(last) * form.coefficient(digits[0]) < 0:
            moving = digits
    if {*fixed, *(moving or ())} != set(node.over):
        return None
    return (*outer, *fixed, *(moving or ()), last)
