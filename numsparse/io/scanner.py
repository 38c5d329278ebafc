"""The compiled number parser: lines of text to coordinates and values.

Every loop stops at a newline and the text ends in one, so no read needs a bounds check.
"""

import math

import numpy as np

from numsparse.runtime.jit.compiling import helper, inlined

# How to read a value.
AS_FLOAT, AS_SIGNED, AS_UNSIGNED = range(3)
# How a scan ends.
DONE, NOT_A_NUMBER, NOT_WHOLE, OUT_OF_RANGE, WRONG_FIELD_COUNT = range(5)

_NEWLINE, _SPACE, _TAB, _FORM_FEED, _PERCENT, _HASH, _PLUS, _MINUS, _POINT, _DIGIT_0, _DIGIT_9 = b"\n \t\f%#+-.09"
_D, _E, _Q = b"deq"
_LOWER_CASE_BIT = 0x20
_NAN, _INF, _INFINITY = (int.from_bytes(word) for word in (b"nan", b"inf", b"infinity"))

# Numba turns a mix of uint64 and int64 into float64, so unsigned arithmetic needs unsigned constants.
_ZERO, _ONE, _TEN = np.uint64(0), np.uint64(1), np.uint64(10)
_TENTH_OF_UINT64 = np.uint64(2**64 // 10)
_LAST_DIGIT_OF_UINT64 = (2**64 - 1) % 10
_TOP_BIT = np.uint64(2**63)
_EXACT_IN_FLOAT = np.uint64(2**53)
_HALF_WORD, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)

_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
# Beyond these powers of ten, every 64-bit significand gives zero or infinity.
_LOWEST_POWER, _HIGHEST_POWER = -342, 308
_EXPONENT_CAP = 10**12
_HEADROOM = 1280  # 2**1280 / 10**342 still has more than 64 bits.
_SHIFTED = [(10 ** max(n, 0) << _HEADROOM) // 10 ** max(-n, 0) for n in range(_LOWEST_POWER, _HIGHEST_POWER + 1)]
# The leading 64 bits of each power of ten, rounded down, and the power of two that scales them.
_LEADING = np.array([power >> (power.bit_length() - 64) for power in _SHIFTED], np.uint64)
_SCALES = np.array([power.bit_length() - 64 - _HEADROOM for power in _SHIFTED], np.int64)


@inlined
def _is_digit(byte: int) -> bool:
    return _DIGIT_0 <= byte <= _DIGIT_9


@inlined
def _is_blank(byte: int) -> bool:
    return byte == _SPACE or (_TAB <= byte <= _FORM_FEED and byte != _NEWLINE)


@inlined
def _ends_entry(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _PERCENT) | (byte == _HASH)


@inlined
def _ends_field(byte: int) -> bool:
    # A comment needs a blank before it, or `1.#INF` would read as 1 and `50%` as 50.
    return _is_blank(byte) or byte == _NEWLINE


@inlined
def _scan_exponent(text: np.ndarray, at: np.uint64, after_point: bool) -> tuple[np.uint64, int]:
    """The end and value of an exponent; `at` itself and 0 where there is none."""
    letter = text[at] | _LOWER_CASE_BIT
    lettered = (letter == _E) | (letter == _D) | (letter == _Q)
    sign_at = at + _ONE if lettered else at
    first_digit = sign_at + _ONE if text[sign_at] == _PLUS or text[sign_at] == _MINUS else sign_at
    end, exponent = first_digit, 0
    while _is_digit(text[end]):
        exponent = min(exponent * 10 + (text[end] - _DIGIT_0), _EXPONENT_CAP)
        end += _ONE
    # Fortran drops the letter to make room for a third digit: 1.5-100.
    present = end > first_digit and (lettered or (after_point and exponent >= 100 and exponent <= 999))
    return (end if present else at), (0 if not present else -exponent if text[sign_at] == _MINUS else exponent)


@inlined
def _scan_digits(text: np.ndarray, at: np.uint64) -> tuple[np.uint64, np.uint64, int, bool, bool]:
    """An unsigned decimal as (end, significand, power of ten, nonzero digits were dropped, it has digits)."""
    start, significand, power = at, _ZERO, 0
    after_point = full = inexact = False
    while True:
        while _is_digit(text[at]) and significand < _TENTH_OF_UINT64:
            significand = significand * _TEN + np.uint64(text[at] - _DIGIT_0)
            power -= after_point
            at += _ONE
        while _is_digit(text[at]):
            digit = text[at] - _DIGIT_0
            full = full or bool(significand > _TENTH_OF_UINT64) or digit > _LAST_DIGIT_OF_UINT64
            if full:
                inexact = inexact or digit != 0
                power += 1
            else:
                significand = significand * _TEN + np.uint64(digit)
            power -= after_point
            at += _ONE
        if after_point or text[at] != _POINT:
            break
        after_point = True
        at += _ONE
    has_digits = bool(at - start > np.uint64(after_point))
    if has_digits and text[at] > _SPACE:
        at, exponent = _scan_exponent(text, at, after_point)
        power += exponent
    return at, significand, power, inexact, has_digits


@inlined
def _scan_word(text: np.ndarray, at: np.uint64) -> tuple[np.uint64, float]:
    """The end of `nan`, `inf` or `infinity` and its value, which is 0 for any other word."""
    word = 0
    for _ in range(len("infinity")):
        if text[at] < ord("A"):
            break
        word = word << 8 | text[at] | _LOWER_CASE_BIT
        at += _ONE
    return at, (math.nan if word == _NAN else math.inf if (word == _INF) | (word == _INFINITY) else 0.0)


@inlined
def _to_whole(significand: np.uint64, power: int, inexact: bool) -> tuple[int, np.uint64]:
    while power < 0 and significand != _ZERO:
        if significand % _TEN != _ZERO:
            return NOT_WHOLE, _ZERO
        significand //= _TEN
        power += 1
    if inexact:
        return (OUT_OF_RANGE if power > 0 else NOT_WHOLE), _ZERO
    while power > 0 and significand != _ZERO:
        if significand > _TENTH_OF_UINT64:
            return OUT_OF_RANGE, _ZERO
        significand *= _TEN
        power -= 1
    return DONE, significand


@inlined
def _high_product(left: np.uint64, right: np.uint64) -> np.uint64:
    left_high, left_low = left >> _HALF_WORD, left & _LOW_HALF
    right_high, right_low = right >> _HALF_WORD, right & _LOW_HALF
    middle = left_high * right_low + (left_low * right_low >> _HALF_WORD)
    other_middle = left_low * right_high + (middle & _LOW_HALF)
    return left_high * right_high + (middle >> _HALF_WORD) + (other_middle >> _HALF_WORD)


@inlined
def _round_product(significand: np.uint64, inexact: bool, leading: np.uint64, scale: int) -> float:
    """significand * leading * 2**scale as the nearest float, or -1 where the dropped bits could change it."""
    for step in (32, 16, 8, 4, 2, 1):
        shift = step if significand >> np.uint64(64 - step) == _ZERO else 0
        significand <<= np.uint64(shift)
        scale -= shift
    product = _high_product(significand, leading)
    # Rounding down the power and the product loses less than 1 each. Dropped digits lose less than 8 more, because
    # a full significand is shifted by at most 3 bits.
    doubt = np.uint64(10 if inexact else 2)
    bits_beyond_53 = 11 if product >= _TOP_BIT else 10
    # The 53-bit integer carries its leading bit into the exponent field, hence 1022 for a bias of 1023.
    exponent = scale + 64 + bits_beyond_53 + 52 + 1022
    if exponent >= 2046:
        return math.inf
    # A subnormal keeps fewer bits.
    spare_bits = np.uint64(bits_beyond_53 - min(exponent, 0))
    if spare_bits >= np.uint64(64):
        return -1.0
    half = _ONE << (spare_bits - _ONE)
    spare = product & (half + half - _ONE)
    if spare <= half and half < spare + doubt:
        return -1.0
    rounded = (product >> spare_bits) + np.uint64(spare > half)
    bits = np.uint64(max(exponent, 0) << 52) + rounded
    return np.uint64(bits).view(np.float64)


@helper
def scan_entries(
    text: np.ndarray, shape: np.ndarray, reading: int, coords: np.ndarray, values: np.ndarray, undecided: np.ndarray
) -> tuple[int, int, int, int]:
    """Fill `coords[axis, entry]`, counted from 0, and the bits of `values[entry, part]`.

    A float that 64 bits cannot round gets the offset of its text as its value and is listed in `undecided`.
    Returns the status, the number of complete entries, the failing field and the number of undecided floats.
    """
    rank, parts = len(shape), values.shape[1]
    at, entry, undecided_count = _ZERO, 0, 0
    while at < np.uint64(len(text)):
        field = 0
        while True:
            while _is_blank(text[at]):
                at += _ONE
            if _ends_entry(text[at]):
                break
            if field == rank + parts:
                return WRONG_FIELD_COUNT, entry, field, 0
            start, negative = at, text[at] == _MINUS
            if negative or text[at] == _PLUS:
                at += _ONE
            at, significand, power, inexact, has_digits = _scan_digits(text, at)

            if field >= rank and reading == AS_FLOAT:
                if not has_digits:
                    if at > start and text[at - _ONE] == _POINT:
                        return NOT_A_NUMBER, entry, field, 0
                    at, magnitude = _scan_word(text, at)
                    has_digits = magnitude != 0
                elif significand <= _EXACT_IN_FLOAT and abs(power) < len(_EXACT_POWERS):
                    exact, factor = float(np.int64(significand)), _EXACT_POWERS[abs(power)]
                    magnitude = exact / factor if power < 0 else exact * factor
                elif significand == _ZERO:
                    magnitude = 0.0
                elif _LOWEST_POWER <= power <= _HIGHEST_POWER:
                    row = power - _LOWEST_POWER
                    magnitude = _round_product(significand, inexact, _LEADING[row], _SCALES[row])
                else:
                    magnitude = 0.0 if power < 0 else math.inf
                if not (has_digits and _ends_field(text[at])):
                    return NOT_A_NUMBER, entry, field, 0
                bits = np.float64(magnitude).view(np.uint64) | (_TOP_BIT if negative else _ZERO)
                if magnitude < 0:
                    bits = start
                    undecided[undecided_count] = entry * parts + field - rank
                    undecided_count += 1
                values[entry, field - rank] = bits
            else:
                if not (has_digits and _ends_field(text[at])):
                    return NOT_A_NUMBER, entry, field, 0
                if power != 0 or inexact:
                    status, significand = _to_whole(significand, power, inexact)
                    if status != DONE:
                        return status, entry, field, 0
                if field < rank:
                    if negative or significand == _ZERO or significand > shape[field]:
                        return OUT_OF_RANGE, entry, field, 0
                    coords[field, entry] = significand - _ONE
                else:
                    if reading == AS_SIGNED and significand > (_TOP_BIT if negative else _TOP_BIT - _ONE):
                        return OUT_OF_RANGE, entry, field, 0
                    if reading == AS_UNSIGNED and negative and significand != _ZERO:
                        return OUT_OF_RANGE, entry, field, 0
                    values[entry, field - rank] = _ZERO - significand if negative else significand
            field += 1

        if field == rank + parts:
            entry += 1
        elif field:
            return WRONG_FIELD_COUNT, entry, field, 0
        while text[at] != _NEWLINE:
            at += _ONE
        at += _ONE
    return DONE, entry, 0, undecided_count
