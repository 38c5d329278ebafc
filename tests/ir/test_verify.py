"""The verifier refuses IR that has no meaning, and names the fault."""

import dataclasses

import numpy as np
import pytest
from support.small_ir import acc, crd, hi, host_of, i, k, launch, lo, module_of, out, team, vals, width, x

from numsparse import algebra
from numsparse.host.statements import CutRows, FormTeam, Free
from numsparse.host.verify import verify_module
from numsparse.ir.intrinsics import CLEAR, SEARCH
from numsparse.ir.statements import BREAK, Assign, Do, For, If
from numsparse.ir.types import FLAG, INDEX, REAL, number
from numsparse.ir.values import ONE, ZERO, Intrinsic, Literal, Load, Op, Var
from numsparse.ir.verify import MalformedError

LANES = Load((x, lo), number(REAL.dtype, 4))
FAULTS = {
    "an unknown function": {
        "intrinsic": module_of(Assign(k, Intrinsic("undeclared", (INDEX,), INDEX)(lo))),
        "operation": module_of(Assign(k, Op(algebra.Operation("undeclared", np.negative), (lo,), INDEX))),
        "a name in place of an operation": module_of(Assign(k, Op("negative", (lo,), INDEX))),
    },
    "an undefined variable": {
        "never set": module_of(Assign(k, i)),
        "added to": module_of(Assign(k, ONE, adds=True)),
        "set in a branch": module_of(If(lo < hi, (Assign(k, lo),)), Assign(i, k)),
        "after its loop": module_of(For(i, lo, hi, ()), Assign(k, i)),
        "shadowed": module_of(Assign(k, lo), For(Var("k"), lo, hi, ()), Assign(i, k)),
        "not declared": host_of(launch(Assign(k, width), shared=())),
        "not given by the host": host_of(launch(shared=(k,))),
        "freed": host_of(Free((), (x,)), launch()),
    },
    "mismatched types": {
        "assignment": module_of(Assign(k, x[lo])),
        "operands": module_of(Assign(acc, Op(algebra.ADD, (x[lo], lo), REAL))),
        "result": module_of(Assign(k, Op(algebra.ADD, (x[lo], x[hi]), INDEX))),
        "subscript": module_of(Assign(acc, x[vals[lo]])),
        "lanes into a number": module_of(Assign(acc, LANES)),
        "lanes of an operation": module_of(Assign(acc, Op(algebra.ADD, (LANES, x[lo]), REAL))),
        "buffer of an intrinsic": module_of(Assign(k, SEARCH(vals, lo, hi, ZERO))),
        "too few operands": module_of(Assign(k, SEARCH(crd, lo, hi))),
        "literal": module_of(Assign(k, Literal(1.5))),
        "not a ufunc": module_of(If(Op(algebra.REAL, (x[lo],), FLAG), ())),
        "too many operands": module_of(Assign(acc, Op(algebra.CAST, (lo, hi), REAL))),
        "width of a bitcast": module_of(If(Op(algebra.BITCAST, (lo,), FLAG), ())),
        "input of a host statement": host_of(CutRows((), width, width, crd, 1)),
        "values as offsets": host_of(CutRows((), team, width, x, 1)),
        "output of a host statement": host_of(FormTeam((acc,), ZERO)),
        "host and body": host_of(launch(shared=(dataclasses.replace(width, type=REAL),))),
    },
    "a store to an input": {"assignment": module_of(Assign(x[lo], x[hi])), "call": module_of(Do(CLEAR(x, lo, hi)))},
    "not an index": {"bound": module_of(For(i, lo, x[lo], ()))},
    "not a flag": {"condition": module_of(If(lo, ()))},
    "a jump outside any loop": {"break": module_of(If(lo < hi, (BREAK,)))},
}


@pytest.mark.parametrize("fault,case", [(fault, case) for fault, cases in FAULTS.items() for case in cases])
def test_a_fault_is_named(fault, case):
    with pytest.raises(MalformedError, match=f"^{fault}"):
        verify_module(FAULTS[fault][case])


def test_sound_ir_passes():
    step = Assign(k, SEARCH(crd, lo, hi, i)), If(k >= width, (BREAK,)), Assign(out[k], x[i], adds=True)
    module = module_of(Do(CLEAR(out, lo, hi)), For(i, lo, hi, step))
    assert verify_module(module) is module
