"""NumPy's ufuncs on scalars, where Numba lacks one, traps on it, or computes it differently."""

import numpy as np

from numsparse.runtime.jit.compiling import inlined


@inlined
def shift_left(value: int, count: int) -> int:
    """NumPy's shift: counts past the width, and negative ones, clear all bits."""
    return value << count if 0 <= count < 64 else value ^ value


@inlined
def shift_right(value: int, count: int) -> int:
    """NumPy's shift: counts past the width, and negative ones, leave only the sign."""
    if 0 <= count < 64:
        return value >> count
    return ~(value ^ value) if value < 0 else value ^ value


@inlined
def integer_power(base: int, exponent: int) -> np.uint64:
    """A power in wrapping 64-bit arithmetic; Numba's goes through floats for large exponents."""
    if exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    result, square, rest = np.uint64(1), np.uint64(base), np.uint64(exponent)
    while rest:
        if rest & np.uint64(1):
            result *= square
        square *= square
        rest >>= np.uint64(1)
    return result


@inlined
def compare_mixed(signed: int, unsigned: int) -> int:
    """-1, 0 or 1 as an int64 is below, at or above a uint64. Numba would compare them as floats."""
    if signed < 0 or np.uint64(signed) < unsigned:
        return -1
    return 1 if np.uint64(signed) > unsigned else 0


@inlined
def count_bits(value: int) -> int:
    """`np.bitwise_count`, which Numba lacks: the set bits of the absolute value."""
    rest, count = _magnitude(value), 0
    while rest:
        rest, count = rest & (rest - np.uint64(1)), count + 1
    return count


@inlined
def heaviside(value: float, at_zero: float) -> float:
    """`np.heaviside`, which Numba lacks."""
    if value == 0:
        return at_zero
    return value if value != value else 1.0 if value > 0 else 0.0


@inlined
def _magnitude(value: int) -> np.uint64:
    return np.uint64(~np.int64(value)) + np.uint64(1) if value < 0 else np.uint64(value)


@inlined
def signed_quotient(a: int, b: int) -> np.int64:
    """`a // b`. The machine's division traps on the lowest integer over -1."""
    return np.int64(0) if b == 0 else -np.int64(a) if b == -1 else np.int64(a) // np.int64(b)


@inlined
def signed_remainder(a: int, b: int) -> np.int64:
    """`a % b`, with the sign of `b`."""
    return np.int64(0) if b == 0 or b == -1 else np.int64(a) % np.int64(b)


@inlined
def signed_fmod(a: int, b: int) -> np.int64:
    """The remainder with the sign of `a`."""
    rest = signed_remainder(a, b)
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


@inlined
def float_quotient(a: float, b: float) -> float:
    """`a // b` from the exact remainder; `floor(a / b)` is one too many when the division rounds up."""
    if b == 0:
        return a / b
    rest = np.fmod(a, b)
    whole = np.rint((a - rest) / b) - (1 if rest != 0 and (rest < 0) != (b < 0) else 0)
    return whole if whole != 0 else np.copysign(0.0, a / b)


@inlined
def unsigned_sign(value: int) -> int:
    return 1 if value else 0


@inlined
def common_divisor(a: int, b: int) -> np.uint64:
    """`np.gcd`."""
    larger, smaller = _magnitude(a), _magnitude(b)
    while smaller:
        larger, smaller = smaller, larger % smaller
    return larger


@inlined
def common_multiple(a: int, b: int) -> np.uint64:
    """`np.lcm`."""
    divisor = common_divisor(a, b)
    return _magnitude(a) // divisor * _magnitude(b) if divisor else divisor


@inlined
def complex_power(base: complex, exponent: complex) -> complex:
    return 0j if base == 0 and exponent.real > 0 else np.power(base, exponent)


@inlined
def complex_expm1(value: complex) -> complex:
    """Numba's `np.expm1` cancels near zero."""
    real = np.expm1(value.real) * np.cos(value.imag) - 2 * np.sin(value.imag / 2) ** 2
    return complex(real, np.exp(value.real) * np.sin(value.imag))


@inlined
def scale_by_two(value: float, exponent: int) -> float:
    """`np.ldexp`; Numba's keeps only the low 32 bits of the exponent."""
    return np.ldexp(value, np.int32(100_000 if exponent > 100_000 else -100_000 if exponent < -100_000 else exponent))
