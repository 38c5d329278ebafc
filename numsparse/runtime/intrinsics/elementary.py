"""Exponentials, logarithms, powers, sines, cosines and `hypot`, with the same bits for a scalar and in any lane.

Most reduce their argument to a short interval and evaluate a polynomial there, without tables. Arguments that are both
rare and awkward go to the C library, one lane at a time.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from numsparse.runtime.intrinsics import polynomials
from numsparse.runtime.intrinsics.floats import Value, can_fuse, from_libm, in_pieces
from numsparse.runtime.jit.primitive import on_floats

_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_LN10 = Fraction("2.3025850929940456840179914546843642076011")
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529")
_LARGEST_ANGLE = {32: 2.0**17, 64: 2.0**30}  # up to here, three floats hold enough of pi


def _elementary(emit: Callable[..., Value]) -> Callable[..., float]:
    """The primitive that compiles to `emit`. Un-jitted, it is NumPy's function of that name."""
    ufunc = getattr(np, emit.__name__)
    return on_floats(functools.partial(in_pieces, emit))(functools.wraps(emit, updated=())(lambda *xs: ufunc(*xs)))


def _parts(number: Fraction, like: Value, count: int = 2, spare: int = 0) -> list[float]:
    """Floats that add up to a constant. The first ends in `spare` zero bits, so that its multiples are exact."""
    scale = Fraction(2) ** (int(like.info.nmant) + 1 - spare - math.frexp(number)[1])
    first = round(number * scale) / scale
    return [float(first), *(_parts(number - first, like, count - 1) if count > 1 and number != first else ())]


def _per_exponent(number: Fraction, like: Value) -> list[float]:
    """Two parts of a constant, of which the first can be multiplied exactly by any exponent."""
    return _parts(number, like, spare=int(like.info.nexp))


def _polynomial(x: Value, coefficients: Mapping[int, Sequence[float]], width: int = 0) -> Value:
    """Horner's rule in the square, on pairs of terms: the chain is half as long. A `width` asks for fewer digits."""
    terms, square = coefficients[width or x.width], x * x
    pairs = [x.times(terms[n + 1], terms[n]) if terms[n + 1 :] else x.like(terms[n]) for n in range(0, len(terms), 2)]
    return functools.reduce(lambda higher, pair: higher.times(square, pair), reversed(pairs))


def _bias(x: Value) -> int:
    return int(x.info.maxexp) - 1


def _sign(x: Value) -> Value:
    return x.bits & x.like(-0.0).bits


def _nearest(x: Value, factor: Fraction, offset: int = 0) -> tuple[Value, Value]:
    """The whole number nearest to a product, and an integer whose low bits are that number plus `offset`."""
    shift = 1.5 * 2.0**x.info.nmant + offset  # floats of this size have no fraction
    shifted = x.times(float(factor), shift)
    return shifted - shift, shifted.bits


def _power_of_two(biased: Value) -> Value:
    return (biased << biased.info.nmant).floats


def _scaled(x: Value, twice_biased: Value) -> Value:
    """`x` times a power of two, in two steps so that it overflows, or rounds to a subnormal number, as it should."""
    half = twice_biased >> 1
    return x * _power_of_two(half) * _power_of_two(twice_biased - half)


def _exponent_limit(x: Value) -> int:
    """Far beyond overflow and underflow, but within what `_scaled` takes."""
    return 2 * _bias(x) - 8


def _clamped(x: Value, limit: float) -> Value:
    return x.at_least(-limit).at_most(limit)


def _small_expm1(r: Value) -> Value:
    return (r * r).times(_polynomial(r, polynomials.EXP), r)


@_elementary
def exp(x: Value) -> Value:
    x, (high, low) = _clamped(x, float(_exponent_limit(x) * _LN2)), _per_exponent(-_LN2, x)
    n, exponent = _nearest(x, 1 / _LN2, 2 * _bias(x))
    return _scaled(_small_expm1(n.times(low, n.times(high, x))) + 1, exponent)


@_elementary
def exp2(x: Value) -> Value:
    x = _clamped(x, _exponent_limit(x))
    n, exponent = _nearest(x, Fraction(1), 2 * _bias(x))
    return _scaled(_small_expm1((x - n) * float(_LN2)) + 1, exponent)


def _saturation(x: Value) -> float:
    """A number whose exponential, added to 1, swallows it."""
    return float((int(x.info.nmant) + 4) * _LN2)


@_elementary
def expm1(x: Value) -> Value:
    bounded, (high, low) = x.at_least(-_saturation(x)), _per_exponent(-_LN2, x)
    n, exponent = _nearest(bounded, 1 / _LN2, _bias(x))
    head, tail, scale = n.times(high, bounded), n * low, _power_of_two(exponent)
    r = head + tail
    # The large terms cancel before anything is rounded.
    result = scale.times((r * r).times(_polynomial(r, polynomials.EXP), tail), scale.times(head, scale - 1))
    return (result.bits | _sign(x)).floats.unless_from_libm(x > float(_bias(x) * _LN2), "expm1", x)


@_elementary
def tanh(x: Value) -> Value:
    twice = abs(x + x).at_most(_saturation(x))
    n, exponent = _nearest(twice, 1 / _LN2, _bias(x))
    scale = _power_of_two(exponent)
    grown = scale.times(_small_expm1(n.times(float(-_LN2), twice)), scale - 1)  # the quotient damps the error of ln 2
    return ((grown / (grown + 2)).bits | _sign(x)).floats


def _exponent(x: Value) -> tuple[Value, Value]:
    """For a normal x = 2**k * m with m within a factor of sqrt(2) of 1: -k, and k in the bits of an exponent."""
    places, one, shift = x.info.nmant, x.like(1).bits, x.like(2.0**x.info.nmant)
    biased = (x.bits + (one - x.like(math.sqrt(0.5)).bits)) >> places
    return (shift + _bias(x)) - (biased | shift.bits).floats, (biased << places) - one


def _logarithm(minus_k: Value, f: Value, of_base: Fraction) -> Value:
    """The logarithm of 2**k * (1 + f), through log(1 + f) = 2 atanh(s) with s = f / (2 + f). It keeps an f of -0."""
    s = f / (f + 2)
    z = s * s
    excess = (-z).times(_polynomial(z, polynomials.LOG), f)  # log(1 + f) = f - s * excess
    high, *low = _per_exponent(_LN2 / of_base, f)
    unit = float(1 / of_base)
    small = (s * unit).times(excess, minus_k * low[0]) if low else s * unit * excess
    return minus_k.times(-high, f.times(unit, -small))


def _is_normal(x: Value) -> Value:
    """Whether a number is positive, finite and not subnormal."""
    step = 1 << x.info.nmant
    return x.bits + step >= 2 * step  # an exponent of all ones carries into the sign, or out of it


def _logarithm_of_unusual(name: str, x: Value, pole: float, awkward: Value) -> Value:
    plain = x.replaced(x < pole, math.nan).replaced(x.equals(pole), -math.inf)
    return plain.unless_from_libm(awkward, name, x)


def _log(name: str, x: Value, of_base: Fraction) -> Value:
    (minus_k, exponent), tiny = _exponent(x), float(x.info.tiny)
    result = _logarithm(minus_k, (x.bits - exponent).floats - 1, of_base)
    return result.unless(~_is_normal(x), lambda: _logarithm_of_unusual(name, x, 0, (x > 0) & (x < tiny)))


@_elementary
def log(x: Value) -> Value:
    return _log("log", x, Fraction(1))


@_elementary
def log2(x: Value) -> Value:
    return _log("log2", x, _LN2)


@_elementary
def log10(x: Value) -> Value:
    return _log("log10", x, _LN10)


@_elementary
def log1p(x: Value) -> Value:
    minus_k, exponent = _exponent(x + 1)
    scale = (x.like(1).bits - exponent).floats
    result = _logarithm(minus_k, x.times(scale, -(1 - scale)), Fraction(1))  # the rounding of 1 + x is not in it
    huge = x > float(x.info.max) / 8  # the scale would be subnormal
    return result.unless((x <= -1) | huge, lambda: _logarithm_of_unusual("log1p", x, -1, huge))


def _fine_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a normal number as a sum of two floats, good to about 12 more bits than one."""
    minus_k, exponent = _exponent(x)
    m = (x.bits - exponent).floats
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_error = (-s).times(f, s.times(-2, f)) * inverse
    z = s * s
    cube = z * s
    cube_error = s.times(s, -z).times(s, z.times(s, -cube))
    # 2 atanh(s) = 2 s + 2 s**3 / 3 + ..., and its slope is 2 / (1 - z).
    (weight, weight_error), (high, low) = _parts(Fraction(2, 3), x), _per_exponent(-_LN2, x)
    series = cube.times(weight, s + s)
    rest = cube_error.times(weight, cube.times(weight, (s + s) - series))
    rest = s_error.times(z.times(z.times(2, 2), 2), minus_k.times(low, rest))
    head = minus_k.times(high, series)
    rest = rest + (minus_k.times(high, -head) + series)
    rest = cube.times(z.times(_polynomial(z, polynomials.FINE_LOG), weight_error), rest)
    total = head + rest
    return total, (head - total) + rest


def _wide_power(x: Value, y: Value) -> Value:
    """exp(y * log(x)), so near to the truth before its last rounding that a power which is a float comes out exact."""
    logarithm, error = _fine_log(x)
    product, limit = y * logarithm, float(_exponent_limit(x) * _LN2)
    error = y.times(error, y.times(logarithm, -product)).replaced(abs(product) > limit, 0)
    product, (high, low) = _clamped(product, limit), _per_exponent(-_LN2, x)
    n, exponent = _nearest(product, 1 / _LN2, 2 * _bias(x))
    head, tail = n.times(high, product), n.times(low, error)
    r, near = head + tail, head + 1
    return _scaled(near + (r * r).times(_polynomial(r, polynomials.FINE_EXP), ((1 - near) + head) + tail), exponent)


def _narrow_power(x: Value, y: Value) -> Value:
    """The same for 32 bits, to which plain 64-bit arithmetic lends the extra digits."""
    wide = x.resized(64)
    minus_k, exponent = _exponent(wide)
    m = (wide.bits - exponent).floats
    s = (m - 1) / (m + 1)
    z = s * s
    series = (z * z).times(_polynomial(z, polynomials.FINE_LOG, 32), z.times(2 / 3, 2))
    product = _clamped(y.resized(64) * s.times(series, minus_k * float(-_LN2)), _exponent_limit(x))
    n, exponent = _nearest(product, 1 / _LN2, _bias(wide))
    r = n.times(float(-_LN2), product)
    return ((r * r).times(_polynomial(r, polynomials.EXP, 32), r + 1) * _power_of_two(exponent)).resized(32)


@_elementary
def power(x: Value, y: Value) -> Value:
    if x.width == 64 and not can_fuse():  # the errors of products would be dear
        return from_libm("pow", x.bits.equals(x.bits), x, y)
    result, finite = (_wide_power if x.width == 64 else _narrow_power)(abs(x), y), abs(y) < math.inf

    def unusual() -> Value:
        zero, whole, half = x.equals(0), y.llvm("rint").equals(y), y * 0.5
        size = result.replaced(zero, x.like(1).replaced(y > 0, 0).replaced(y < 0, math.inf))
        signed = size.replaced(whole & ~half.llvm("rint").equals(half), (size.bits | _sign(x)).floats)
        awkward = ~((_is_normal(abs(x)) | zero) & finite)
        return signed.replaced((x < 0) & ~whole, math.nan).unless_from_libm(awkward, "pow", x, y)

    return result.unless(~(_is_normal(x) & finite), unusual)


def _wave(name: str, x: Value, quarters: int) -> Value:
    """The sine of `x` plus some quarter turns: none, or one for the cosine."""
    if not can_fuse():  # the multiples of pi would be rounded
        return from_libm(name, x.bits.equals(x.bits), x)
    r = size = abs(x)
    n, quadrant = _nearest(size, 1 / _HALF_PI, quarters)
    for part in _parts(-_HALF_PI, x, 3):
        r = n.times(part, r)
    z = r * r
    sine = (r * z).times(_polynomial(z, polynomials.SIN), r)
    cosine = z.times(z.times(_polynomial(z, polynomials.COS), -0.5), 1)
    odd = (0 - (quadrant & 1)) & (sine.bits ^ cosine.bits)  # LLVM would branch on a selection of scalars
    result = sine.bits ^ odd ^ ((quadrant >> 1) << (x.width - 1))
    return (result if quarters else result ^ _sign(x)).floats.unless_from_libm(size > _LARGEST_ANGLE[x.width], name, x)


@_elementary
def sin(x: Value) -> Value:
    return _wave("sin", x, 0)


@_elementary
def cos(x: Value) -> Value:
    return _wave("cos", x, 1)


@_elementary
def hypot(x: Value, y: Value) -> Value:
    square = x * x + y * y  # not fused, so that the operands may change places
    is_safe = (square > float(x.info.tiny / x.info.eps)) & (square < math.inf)
    return square.llvm("sqrt").unless_from_libm(~(is_safe | (x.equals(0) & y.equals(0))), "hypot", x, y)


FUNCTIONS = (exp, exp2, expm1, tanh, log, log2, log10, log1p, power, sin, cos, hypot)
