"""Merging a batch of sparse rows in SIMD lanes, with no branch on a coordinate or on the end of a row.

An entry is a 31-bit key: its row in the batch from bit `row_shift` up, its coordinate below that, and in the lowest
`tag_bits` a tag for each operand that has it. Keys ascend through the batch, so its rows merge as one list. `ends[r]`
counts the keys before row `r`. Loops run in whole blocks, so each buffer needs `SLACK` more elements, and `spare`,
whose contents don't last, is twice as long as `keys`.
"""

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Iterator

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.jit.primitive import WORD, Call, primitive
from numsparse.runtime.jit.staged import LANE, LANES, Code, Staged, Variable, staged

KEY_BITS, SLACK = 31, 64
EVERY_KEY, MOST_TABLED = -1, 5  # the truth table of a union, and the operands that any other can tell apart
_LAST = 2**KEY_BITS - 1  # above all keys, as no coordinate has all its bits set
_STEP = 32  # keys that a merge takes at once; with fewer, each step waits for the one before
_AHEAD = 1024  # bytes; an operand is read in bursts, too short for the processor to learn its stream


@functools.cache
def _moves(entries: int, words: int) -> bytes:
    """For each set of `entries` that are kept, and then each that are stored, the lane that goes to each lane, or -1.

    An entry has `words` lanes. If a block has eight, all are stored.
    """
    sets, table = range(1 << entries), []
    for kept, stored in itertools.product(sets, sets[-1:] if entries == LANES else sets):
        places = [(n, (stored & (1 << n) - 1).bit_count() * words) for n in range(entries) if kept >> n & 1]
        lanes = [first + word if stored >> n & 1 else -1 for n, first in places for word in range(words)]
        table += lanes + [-1] * (LANES - len(lanes))
    return np.array(table, np.int32).tobytes()


def _move(code: Code, entries: int, words: int, number: Staged) -> Staged:
    return code.table(f"moves.{entries}.{words}", _moves(entries, words)).viewed(LANE).lanes(number << 3)


def _blocks(code: Code, length: Staged) -> Iterator[tuple[Staged, Staged | None]]:
    """Emits a loop over the whole blocks of a range, and then one block with the lanes that are left."""
    whole = length & -LANES
    with code.count(0, whole, LANES) as at:
        yield at, None
    yield whole, code.block(range(LANES)) < length - whole


def _pad(code: Code, keys: Staged, start: Staged) -> None:
    for offset in range(0, _STEP, LANES):
        keys[start + offset] = code.block(_LAST)


def _same_rows(
    code: Code, pos: Staged, crd: Staged, start: Staged, stop: Staged,
    other_pos: Staged, other_crd: Staged, other_start: Staged, other_stop: Staged, row: Staged, rows: Staged,
) -> Staged:  # fmt: skip
    no, count = row.wrap(cgutils.false_bit), stop - start
    with code.when(count.differs(other_stop - other_start)):
        code.leave(no)
    runs = (
        (pos.at(row + 1), other_pos.at(row + 1), rows - 1, start - other_start),
        (crd.at(start), other_crd.at(other_start), count, code.word(0)),
    )
    for own, other, length, shift in runs:
        for at, active in _blocks(code, length):
            wider = own.element if own.element == other.element else WORD
            differ = (own.lanes(at, active).to(wider) - other.lanes(at, active)).differs(shift)
            with code.when((differ & active if active else differ).as_bits() > 0):
                code.leave(no)
    return row.wrap(cgutils.true_bit)


@staged(_same_rows, types.boolean)
def same_rows(
    pos: np.ndarray, crd: np.ndarray, start: int, stop: int,
    other_pos: np.ndarray, other_crd: np.ndarray, other_start: int, other_stop: int, row: int, rows: int,
) -> bool:  # fmt: skip
    """Whether two operands have the same pattern in a batch."""
    return (
        stop - start == other_stop - other_start
        and all(pos[r] - start == other_pos[r] - other_start for r in range(row + 1, row + rows))
        and all(crd[start + n] == other_crd[other_start + n] for n in range(stop - start))
    )


def _list_keys(
    code: Code, keys: Staged, ends: Staged, pos: Staged, crd: Staged, start: Staged, stop: Staged,
    row: Staged, rows: Staged, size: Staged, tags: Staged, tag_bits: Staged, row_shift: Staged,
) -> Staged:  # fmt: skip
    # A row writes its number to its first eight places. Any further entry has the number of the block before it.
    length = stop - start
    cgutils.memset(code.builder, keys.value, (length + LANES << 2).value, 0)
    number, step = Variable(code.block(0)), code.block(1) << row_shift
    with code.count(1, rows) as r:
        ends[r] = first = pos[row + r] - start
        keys[first] = number.set(number.get() + step)
    ends[0], ends[rows] = code.word(0), length
    before, highest = Variable(code.block(0)), Variable(code.block(0).to(crd.element))
    for at, active in _blocks(code, length):
        numbers, coordinates = keys.lanes(at).greatest(before.get()), crd.lanes(start + at, active)
        crd.prefetch(start + at + 8 * _AHEAD // crd.element.width)
        before.set(before.get().greatest(numbers.like(keys[at + LANES - 1])))
        highest.set(coordinates.where(highest.get().below(coordinates), highest.get()))
        keys[at] = numbers | coordinates.to(LANE) << tag_bits | tags
    _pad(code, keys, length)
    rises = Variable(code.block(-1))
    for at, active in _blocks(code, length):
        ordered = (keys.lanes(at) < keys.lanes(at + 1)).to(LANE)
        rises.set(rises.get() & (ordered.where(active, -1) if active else ordered))
    return (highest.get().below(size) & (rises.get() < 0)).as_bits().equals((1 << LANES) - 1)


@staged(_list_keys, types.boolean)
def list_keys(
    keys: np.ndarray, ends: np.ndarray, pos: np.ndarray, crd: np.ndarray, start: int, stop: int,
    row: int, rows: int, size: int, tags: int, tag_bits: int, row_shift: int,
) -> bool:  # fmt: skip
    """List an operand's entries. False if a coordinate is not below `size`, or not above the one before it."""
    ends[0] = 0
    for r in range(rows):
        first = start + ends[r]
        ends[r + 1] = (pos[row + r + 1] if r < rows - 1 else stop) - start
        for p in range(first, start + ends[r + 1]):
            if not (crd[p - 1] if p > first else -1) < crd[p] < size or crd[p] < 0:
                return False
            keys[p - start] = r << row_shift | crd[p] << tag_bits | tags
    return True


def _compress(
    code: Code, total: Staged, choose: Callable[[Staged], tuple[Staged, list[tuple[Staged, Staged]]]],
    ends: Staged, rows: Staged, notes: Staged, more_ends: Staged | None = None,
) -> None:  # fmt: skip
    """`choose` gives a block's flags, and blocks with their targets. List the flagged lanes, and count `ends` anew."""
    written = Variable(code.word(0))
    with code.count(0, total + 1, LANES) as at:
        flags, blocks = choose(at)
        count, bits = written.get(), flags.as_bits()
        lanes = _move(code, LANES, 1, bits)
        for block, target in blocks:
            target[count] = block.permuted(lanes)
        notes[at >> 3] = count << LANES | bits
        written.set(count + bits.count_bits())
    with code.count(1, rows + 1) as row:
        end = ends[row] + (more_ends[row] if more_ends else 0)
        note = notes[end >> 3]
        ends[row] = (note >> LANES) + (note & (code.word(1) << (end & LANES - 1)) - 1).count_bits()


def _keep(places: list[int], ends: np.ndarray, rows: int, *lists: tuple[np.ndarray, np.ndarray]) -> None:
    """`_compress` in Python, for pairs of a list and its target."""
    for (origin, target), (number, place) in itertools.product(lists, enumerate(places)):
        target[number] = origin[place]
    for row in range(rows + 1):
        ends[row] = bisect.bisect_left(places, ends[row])


def _sorted_pair(low: Staged, high: Staged) -> list[Staged]:
    """Two blocks that rise and then fall, in order. But for the halves, each shuffle stays within 128 bits."""
    halves, pairs = ([0, 1, 2, 3, 8, 9, 10, 11], 4), ([0, 8, 1, 9, 4, 12, 5, 13], 2)

    def exchanged(lanes: list[int], distance: int) -> tuple[Staged, Staged]:
        return low.shuffled(lanes, high), low.shuffled([lane + distance for lane in lanes], high)

    for pattern in (halves, pairs, pairs, pairs):
        low, high = low.least(high), low.greatest(high)
        low, high = exchanged(*pattern)
    return list(exchanged(*halves))


def _sorted_bitonic(blocks: list[Staged]) -> list[Staged]:
    if len(blocks) == 2:
        return _sorted_pair(*blocks)
    pairs = list(zip(blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :], strict=True))
    return _sorted_bitonic([a.least(b) for a, b in pairs]) + _sorted_bitonic([a.greatest(b) for a, b in pairs])


def _unite_keys(
    code: Code, keys: Staged, ends: Staged, spare: Staged, other: Staged, other_ends: Staged,
    rows: Staged, tag_bits: Staged,
) -> None:  # fmt: skip
    total, merged = ends[rows] + other_ends[rows], spare.at(LANES)
    falling = merged.at((total << 1) + SLACK + _STEP & -LANES)
    with code.count(0, other_ends[rows] + _STEP, LANES) as at:
        falling[code.word(-LANES) - at] = other.lanes(at).shuffled(range(LANES)[::-1])
    # The next keys of one list, each against its mirror image in the other, give the least of both as their minima.
    taken = Variable(code.word(0))
    with code.count(0, total, _STEP) as done:
        first, second = keys.at(taken.get()), falling.at(taken.get() - done - _STEP)
        pairs = [(first.lanes(offset), second.lanes(offset)) for offset in range(0, _STEP, LANES)]
        taken.set(sum(((a < b).as_bits().count_bits() for a, b in pairs), taken.get()))
        for number, block in enumerate(_sorted_bitonic([a.least(b) for a, b in pairs])):
            merged[done + LANES * number] = block
    merged[-1], merged[total] = code.word(-1), code.block(_LAST)

    def first_of_pair(at: Staged) -> tuple[Staged, list[tuple[Staged, Staged]]]:
        previous, own, following = (merged.lanes(at + offset) for offset in (-1, 0, 1))
        repeated = ((own ^ following) >> tag_bits).equals(0)
        return ((own ^ previous) >> tag_bits).differs(0), [(own | following.where(repeated, 0), keys)]

    _compress(code, total, first_of_pair, ends, rows, merged.at(total + 2 * LANES), other_ends)
    _pad(code, keys, ends[rows])


@staged(_unite_keys)
def unite_keys(
    keys: np.ndarray, ends: np.ndarray, spare: np.ndarray, other: np.ndarray, other_ends: np.ndarray,
    rows: int, tag_bits: int,
) -> None:  # fmt: skip
    """Merge another list into `keys`. An entry that both have gets the tags of both."""
    count, both = 0, []
    for row in range(rows):
        own = [keys[place] for place in range(ends[row], ends[row + 1])]
        both.append(sorted(own + [other[place] for place in range(other_ends[row], other_ends[row + 1])]))
    for row, found in enumerate(both):
        for _, equal in itertools.groupby(found, lambda key: key >> tag_bits):
            keys[count] = functools.reduce(operator.or_, equal)
            count += 1
        ends[row + 1] = count


def _is_kept(code: Code, keys: Staged, tag_bits: Staged, table: Staged) -> Staged:
    return (keys.like(table) << (code.block(31) - (keys & (code.word(1) << tag_bits) - 1))) < 0


def _keep_keys(
    code: Code, kept: Staged, ends: Staged, spare: Staged, keys: Staged, rows: Staged, tag_bits: Staged, table: Staged
) -> None:
    def admitted(at: Staged) -> tuple[Staged, list[tuple[Staged, Staged]]]:
        block = keys.lanes(at)
        return _is_kept(code, block, tag_bits, table), [(block, kept)]

    _compress(code, ends[rows], admitted, ends, rows, spare)


def _admits(table: int, key: int, tag_bits: int) -> int:
    return table >> (key & (1 << tag_bits) - 1) & 1


@staged(_keep_keys)
def keep_keys(
    kept: np.ndarray, ends: np.ndarray, spare: np.ndarray, keys: np.ndarray, rows: int, tag_bits: int, table: int
) -> None:
    """List the keys whose tags number a set bit of a 32-bit truth `table`. `ends` then counts those."""
    _keep([place for place in range(ends[rows]) if _admits(table, keys[place], tag_bits)], ends, rows, (keys, kept))


def _line_up(
    code: Code, into: Staged, used: Staged, values: Staged, start: Staged, stop: Staged, length: Staged,
    operand: Staged, keys: Staged, count: Staged, first: Staged, piece: Staged, tag_bits: Staged, table: Staged,
) -> Staged:  # fmt: skip
    is_union, size = table.equals(EVERY_KEY), code.call.context.get_abi_sizeof(into.element)
    with code.when(is_union & count.equals(stop - start)):
        code.leave(values.at(start + first))
    word, words = ir.IntType(min(8 * size, LANE.width)), max(8 * size // LANE.width, 1)
    entries, position = min(LANES // words, LANES // 2), start + used[operand].where(first > 0, 0)
    # A block must not be loaded from beyond the array, so its last values are read from a copy.
    most = piece.least(stop - position)
    near_end, copy = position + most + 2 * LANES > length, into.at(piece + 2 * LANES)
    with code.when(near_end):
        cgutils.raw_memcpy(code.builder, copy.value, values.at(position).value, most.value, size)
    source, read, written = copy.where(near_end, values.at(position)), Variable(code.word(0)), Variable(code.word(0))
    with code.count(first, first + piece, LANES) as at:
        block = keys.lanes(at)
        source.prefetch(read.get() + _AHEAD // size)
        stored = (block << code.word(31) - operand < 0).as_bits()
        wanted = code.word(255).where(is_union, _is_kept(code, block, tag_bits, table).as_bits())
        for lane in range(0, LANES, entries):
            has, keeps = (bits >> lane & (1 << entries) - 1 for bits in (stored, wanted))
            lanes, loaded = _move(code, entries, words, keeps << entries | has), source.at(read.get()).viewed(word)
            into.at(written.get()).viewed(word)[0] = loaded.lanes(0).to(LANE).permuted(lanes).where(lanes > -1, 0)
            read.set(read.get() + has.count_bits())
            written.set(written.get() + keeps.count_bits())
    used[operand] = position - start + read.get()
    return into


@staged(_line_up, None)
def line_up(
    into: np.ndarray, used: np.ndarray, values: np.ndarray, start: int, stop: int, length: int,
    operand: int, keys: np.ndarray, count: int, first: int, piece: int, tag_bits: int, table: int,
) -> np.ndarray:  # fmt: skip
    """An operand's value, or zero, for each key that `table` keeps in the next `piece` of whole blocks.

    `used` notes how far the pieces have come in each operand. `into` is twice as long as a piece.
    """
    if table == EVERY_KEY and stop - start == count:
        return values[start + first :]
    written, position = 0, start + (used[operand] if first else 0)
    for key in (keys[place] for place in range(first, first + piece)):
        if _admits(table, key, tag_bits):
            into[written] = values[position] if has_tag(key, operand) else 0
            written += 1
        position += has_tag(key, operand)
    used[operand] = position - start
    return into


def _match_keys(
    code: Code, places: Staged, keys: Staged, ends: Staged, other: Staged, other_ends: Staged, rows: Staged
) -> None:
    # Each step holds a block of one list against a block of the other, and leaves the one that ends lower.
    own_at, other_at, found, count = Variable(code.word(0)), Variable(code.word(0)), Variable(code.block(0)), ends[rows]
    with code.repeat(lambda: own_at.get() < count):
        at, start = own_at.get(), other_at.get()
        block, last, other_last = keys.lanes(at), keys[at + LANES - 1], other[start + LANES - 1]
        below = [(block > other[start + lane]).to(LANE) for lane in range(LANES - 1)]
        rank = functools.reduce(operator.sub, below, code.block(0))
        place = (rank + (start + 1)).where(other.lanes(start).permuted(rank).equals(block), 0) | found.get()
        places[at] = place - 1
        found.set(place.where(block.like(last) > other_last, 0))
        own_at.set(at + ((last <= other_last).to(WORD) & LANES))
        other_at.set(start + ((other_last <= last).to(WORD) & LANES))


@staged(_match_keys)
def match_keys(
    places: np.ndarray, keys: np.ndarray, ends: np.ndarray, other: np.ndarray, other_ends: np.ndarray, rows: int
) -> None:
    """Give each key its place in another list, or -1."""
    found = {other[place]: place for place in range(other_ends[rows])}
    for place in range(ends[rows]):
        places[place] = found.get(keys[place], -1)


def _keep_matches(
    code: Code, keys: Staged, ends: Staged, spare: Staged, places: Staged, stride: Staged, rows: Staged, _: Staged
) -> None:
    others = [places.at(stride * n) for n in range(1, code.call.kinds[-1].literal_value)]

    def matched(at: Staged) -> tuple[Staged, list[tuple[Staged, Staged]]]:
        found = [(own.lanes(at), own) for own in others]
        flags = functools.reduce(operator.or_, (block for block, _ in found)) > -1
        return flags, [(keys.lanes(at), keys), (code.block(range(LANES)) + at, places), *found]

    _compress(code, ends[rows], matched, ends, rows, spare)


@staged(_keep_matches, literal=True)
def keep_matches(
    keys: np.ndarray, ends: np.ndarray, spare: np.ndarray, places: np.ndarray, stride: int, rows: int, operands: int
) -> None:
    """Keep the keys that have a place in every operand, and those places. The keys are the first operand's."""
    others = [places[stride * n :] for n in range(1, operands)]
    kept = [place for place in range(ends[rows]) if all(own[place] >= 0 for own in others)]
    _keep(kept, ends, rows, (keys, keys), (np.arange(ends[rows]), places), *((own, own) for own in others))


def _emit_tag(builder: ir.IRBuilder, call: Call) -> ir.Value:
    return builder.trunc(builder.lshr(*call.args), ir.IntType(1))


@primitive(lambda key, operand: (types.boolean, types.int64, types.int64), _emit_tag)
def has_tag(key: int, operand: int) -> bool:
    return bool(key >> operand & 1)


def _emit_coordinate(builder: ir.IRBuilder, call: Call) -> ir.Value:
    key, tag_bits, row_shift = (Staged(builder, arg) for arg in call.args)
    return ((key & (key.like(1) << row_shift) - 1) >> tag_bits).value


@primitive(lambda *_: (types.int64,) * 4, _emit_coordinate)
def key_coordinate(key: int, tag_bits: int, row_shift: int) -> int:
    return (key & (1 << row_shift) - 1) >> tag_bits
