"""Each pass alone, on IR written by hand, against a golden file; and the verifier after each pass of real kernels."""

import contextlib
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
from support.forcing import forced
from support.golden import assert_golden
from support.random_check import kernel_of
from support.random_kernels import draw
from support.small_ir import (
    acc,
    chunk,
    crd,
    hi,
    host_of,
    i,
    k,
    launch,
    lo,
    module_of,
    other_crd,
    out,
    p,
    pos,
    q,
    vals,
    width,
    x,
)

import numsparse as ns
from numsparse import algebra
from numsparse.backend.numba.printer import print_module
from numsparse.backend.numba.spelling import RESERVED
from numsparse.compiler import PASSES
from numsparse.host import statements as h
from numsparse.host.verify import verify_module
from numsparse.ir import statements as s
from numsparse.ir.intrinsics import ROWS_UNTIDY
from numsparse.ir.statements import Assign, For
from numsparse.ir.types import FLAG, REAL, Opaque
from numsparse.ir.values import ZERO, Literal, Op, Var, all_of, and_then
from numsparse.lower.host import lower
from numsparse.runtime.threads.team import Threads

NOTHING = Literal(0.0, REAL)


def times(first, second):
    return Op(algebra.MULTIPLY, (first, second), REAL)


def row_sums(term, **marks):
    entries = For(p, pos[i], pos[i + 1], (Assign(acc, term, adds=True),), note="entries", **marks)
    return For(i, lo, hi, (Assign(acc, NOTHING), entries, Assign(out[i], acc)))


def tiles_on_a_grid():
    rows = s.TileRange(Var("i_lo"), Var("i_hi"), ZERO, width, 4, (Literal(2),))
    columns = s.TileRange(Var("k_lo"), Var("k_hi"), ZERO, width, 8, (Literal(3),))
    loops = For(i, rows.low, rows.high, (For(k, columns.low, columns.high, (Assign(out[i * width + k], x[k]),)),))
    return module_of(s.Distributed((loops,), (rows, columns), chunk))


def intersection():
    first = s.Ascending(p, hi, crd[p], Var("a_k"), Var("a_has", FLAG), limit=hi - 1)
    second = s.Ascending(q, width, other_crd[q], Var("b_k"), Var("b_has", FLAG), limit=width - 1)
    body = s.If(all_of(first.hit, second.hit), (Assign(out[k], times(vals[p], x[q])),))
    return module_of(Assign(p, lo), Assign(q, ZERO), s.CoIterate((first, second), k, False, (body,), "a, b"))


def unread_sum():
    unread = For(p, lo, hi, (Assign(acc, vals[p], adds=True), s.If(crd[p] > width, (s.BREAK,))))
    branch = s.If(k < width, (Assign(q, k),), (Assign(out[k], NOTHING),))
    return module_of(Assign(acc, NOTHING), unread, Assign(k, lo), branch)


def temporaries():
    once, twice, stale = (Var(name, temporary=True) for name in ("once", "twice", "stale"))
    values = Assign(k, lo), Assign(once, lo + 1), Assign(twice, lo + 2), Assign(stale, k + 3), Assign(k, hi)
    return module_of(*values, Assign(out[once], times(x[twice], vals[twice])), Assign(out[stale], NOTHING))


def total_and_row_sums():
    total = For(i, lo, hi, (For(p, pos[i], pos[i + 1], (Assign(out[crd[p]], vals[p], adds=True),), note="entries"),))
    return module_of(total, row_sums(vals[p]))


def single_steps():
    store = Assign(out[crd[q]], vals[q])
    loops = (For(q, p, p + 1, body) for body in ((store,), (s.If(crd[q] > width, (s.BREAK,)), store)))
    return module_of(For(p, lo, hi, tuple(loops)))


def appended_fibre():
    n, new_crd = Var("n"), Var("new_crd", replace(crd.type, use=out.use))
    guard, step = s.If(n >= width, (s.Return(s.Status.MISCOUNTED),)), Assign(n, Literal(1), adds=True)
    loops = (
        For(p, lo, hi, (Assign(k, crd[p] - 2), guard, Assign(new_crd[n], k), Assign(out[n], value), step))
        for value in (vals[p], times(vals[p], x[k]))
    )
    marked = (replace(loop, unrolling=s.Unrolling(appends=True)) for loop in loops)
    room = h.Allocate((new_crd,), None, h.Purpose.TARGET, width, h.Contents.ANYTHING)
    return host_of(room, launch(Assign(n, lo), *marked, shared=(crd, vals, x, new_crd, out, width)))


def marked_for_unrolling():
    term = times(vals[p], x[crd[p]])
    return module_of(*(row_sums(term, unrolling=s.Unrolling(2, masked)) for masked in (False, True)))


def rounds_in_two_totals():
    one = For(q, p, p + 4, (Assign(acc, times(vals[q], x[crd[q]]), adds=True),), unrolling=s.Unrolling(rounds=4))
    store = Assign(out[p], acc)
    return module_of(Assign(acc, NOTHING), For(p, lo, hi, (one,)), For(p, lo, hi, (one, store)))


def marked_for_lanes():
    entries = For(p, lo, hi, (Assign(acc, times(vals[p], x[crd[p] * width + k]), adds=True),))
    return module_of(For(k, ZERO, width, (Assign(acc, NOTHING), entries, Assign(out[k], acc)), lanes=s.VectorHint(4)))


def checked_and_copied():
    unchecked, rows = Op(algebra.LESS, (width, ZERO), FLAG), Var("rows", Opaque.FORMAT)
    check = s.If(and_then(unchecked, ROWS_UNTIDY(pos, crd, lo, hi, width, width)), (s.Return(s.Status.SUSPECT),))
    outputs = *(Var(f"new_{own.name}", replace(own.type, use=out.use)) for own in (pos, crd)), out
    copy = h.CopyStructure(outputs, None, rows, (pos, crd), out, pos.dtype, Threads.AUTO)
    module = host_of(launch(check, For(p, pos[lo], pos[hi], (Assign(out[p], vals[p]),))), copy)
    return replace(module, formats={rows: ns.CSR})


def two_launches():
    between = Var("between", out.type)
    first = launch(Assign(between[lo], x[lo]), name="first", shared=(between, x))
    second = launch(Assign(out[lo], between[lo]), name="second", shared=(out, between))
    last = launch(Assign(out[hi], x[hi]), name="last", shared=(out, x))
    return host_of(h.Allocate((between,), None, h.Purpose.TARGET, width, h.Contents.ZEROS), first, second, last)


INPUTS = {
    "distribute": tiles_on_a_grid(),
    "lower_merges": intersection(),
    "remove_dead": unread_sum(),
    "inline_temporaries": temporaries(),
    "drop_single_steps": single_steps(),
    "append_runs": appended_fibre(),
    "collapse_loops": total_and_row_sums(),
    "unroll_and_jam": marked_for_unrolling(),
    "take_rounds": rounds_in_two_totals(),
    "vectorise": marked_for_lanes(),
    "copy_while_checking": checked_and_copied(),
    "poll_for_interrupts": module_of(row_sums(vals[p])),
    "drop_unused_parameters": module_of(row_sums(vals[p])),
    "free_arrays": two_launches(),
}


@pytest.mark.parametrize("run", PASSES, ids=lambda run: run.__name__)
def test_one_pass(run):
    before = verify_module(INPUTS[run.__name__])
    after = verify_module(run(before))
    assert after.host != before.host
    assert_golden(print_module(after).text, Path(__file__).parent / "golden" / f"{run.__name__}.txt")


def test_random_kernels_verify_after_lowering_and_after_each_pass():
    changed = set()
    for case in (*map(draw, range(40)), *(draw(seed, ["tuned"]) for seed in range(60))):
        with forced(case.knobs), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            plan = None
            with contextlib.suppress(ns.KernelError, ns.ShapeError, TypeError):
                kernel = kernel_of(case)
                sizes = {name: size for name, size in case.sizes.items() if name in kernel.variants.rules.names}
                plan = kernel.variant_for(**case.arguments, sizes=sizes)[0].plan
            if plan:
                module = verify_module(lower(plan, RESERVED))
                for run in PASSES:
                    before, module = module, verify_module(run(module))
                    changed |= {run} if module.host != before.host else set()
    assert changed == set(PASSES)
