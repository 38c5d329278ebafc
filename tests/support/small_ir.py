"""Variables for IR that is written by hand, and a module around one body."""

import numpy as np

from numsparse.host import statements as h
from numsparse.host.signature import Parameter, Role
from numsparse.ir.statements import Procedure
from numsparse.ir.types import REAL, Buffer, Opaque, Use
from numsparse.ir.values import ZERO, Var

lo, hi, chunk, worker, i, k, p, q, width = map(Var, "lo hi chunk worker i k p q width".split())
acc, team = Var("acc", REAL), Var("team", Opaque.TEAM)
pos, crd, other_crd = (Var(name, Buffer(np.dtype("i4"), Use.INPUT, True)) for name in ("pos", "crd", "other_crd"))
vals, x = (Var(name, Buffer(REAL.dtype, Use.INPUT)) for name in ("vals", "x"))
out = Var("out", Buffer(REAL.dtype, Use.OUTPUT))
ARGUMENTS = pos, crd, other_crd, vals, x, out, width


def launch(*body, name="body", shared=ARGUMENTS):
    return h.Launch((), Procedure(name, (lo, hi, chunk, worker), shared, body), team, width)


def host_of(*statements):
    parameters = tuple(Parameter(var, Role.FIELD) for var in ARGUMENTS)
    host = h.FormTeam((team,), ZERO), *statements, h.Finish((), ((out,),))
    return h.Module("kernel", parameters, host, {}, {}, frozenset())


def module_of(*body):
    return host_of(launch(*body))
