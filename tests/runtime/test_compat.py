"""Without a private name of Numba or SciPy, importing works, and a call is right or its error gives the name."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse.runtime import compat
from numsparse.runtime.threads.count import thread_count

# Numba needs its names itself, so each is gone only while compat.py runs. Forks share the cost of starting.
SCRIPT = """
import importlib.util, os, pkgutil, sys, traceback
import numba, numpy as np, scipy.sparse as sp

numba.njit(lambda: 0)()

def outcome(name):
    path, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    owner = next(place for place in (owner, *type.mro(owner if isinstance(owner, type) else type(owner)))
                 if last in vars(place))
    kept, module = vars(owner)[last], sys.modules.get(name)
    delattr(owner, last)
    sys.modules[name] = None
    spec = importlib.util.spec_from_file_location("numsparse.runtime.compat", sys.argv[1])
    compat = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(compat)
    setattr(owner, last, kept)
    sys.modules.pop(name)
    sys.modules.update({name: module} if module else {})
    import numsparse as ns
    i = ns.indices("i")
    def double(x: ns.Dense[i]) -> ns.Dense[i]:
        return 2 * x
    try:
        return set(ns.sparse_kernel(double)(np.ones(200_000)).tolist()), compat.CAN_SAVE
    except RuntimeError as error:
        return error

for name in sys.argv[2:]:
    if not os.fork():
        try:
            print(name, outcome(name), flush=True)
        except BaseException:
            print(name, repr(traceback.format_exc()), flush=True)
        os._exit(0)
    os.wait()
"""
# An enumeration keeps its members, and OpenMP is looked for later.
NAMES = {name.removesuffix(".UNTRACKED"): needed for name, needed in compat.NAMES.items() if "omppool" not in name}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_of_numbas_names_can_be_missing():
    ran = subprocess.run(
        [sys.executable, "-c", SCRIPT, compat.__file__, *NAMES], capture_output=True, text=True, check=True
    )
    outcomes = dict(line.split(" ", 1) for line in ran.stdout.splitlines())
    for name, needed in NAMES.items():
        saves = name.endswith(("_nrt", "parallel", "magic_tuple"))
        assert outcomes[name].startswith(f"numsparse needs {name}" if needed else f"({{2.0}}, {saves})"), outcomes[name]


def test_this_numba_has_every_name():
    compat.check_numba()
    assert compat.CAN_SAVE and compat.UNCOUNTED and compat.known_thread_count() == numba.get_num_threads()


def test_no_other_module_uses_a_private_name():
    private = re.compile(
        r"numba\.(core|np|cpython)\b|\._(shape|getvalue)\b|\b_nrt\b|object\.__new__|insert_user_function"
    )
    users = [path.name for path in Path(ns.__file__).parent.rglob("*.py") if private.search(path.read_text())]
    assert users == ["compat.py"]


@pytest.mark.parametrize("name", ["_is_initialized", "_get_num_threads"])
def test_threads_are_counted_without_their_private_names(name, monkeypatch):
    count = numba.get_num_threads()
    others = {key: value for key, value in vars(compat._parallel).items() if key != name}
    monkeypatch.setattr(compat, "_parallel", type("parallel", (), others))
    monkeypatch.setitem(sys.modules, "numba.np.ufunc.omppool", None)
    assert compat.known_thread_count() is None and thread_count() == count


@pytest.mark.parametrize("ending", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "bsr", "coo"])
@pytest.mark.parametrize("hidden", [None, "_shape", "data"])
def test_scipy_objects_are_built_whatever_their_fields(format, ending, hidden):
    kind = getattr(sp, f"{format}_{ending}")
    if hidden:
        moved = property(lambda self: self.moved, lambda self, value: setattr(self, "moved", value))
        kind = type("Changed", (kind,), {hidden: moved})
    dense = np.kron([[1.0, 0, 2], [0, 3, 0]], np.ones((2, 2)))
    given = kind(dense)
    arrays = (np.array([0, given.nnz]), *given.coords) if format == "coo" else (given.indptr, given.indices)
    build = compat.scipy_builder(kind)
    built = build(given.shape, arrays, given.data)
    assert build.__name__ == ("constructed" if hidden else "filled_in")
    assert type(built) is kind and built.has_canonical_format and np.shares_memory(built.data, given.data)
    np.testing.assert_array_equal(built.toarray(), dense)


def test_calls_work_if_scipy_keeps_its_shape_elsewhere():
    script = """
import numpy as np, scipy.sparse as sp
sp.csr_array._shape = property(lambda self: self.moved, lambda self, value: setattr(self, "moved", value))
import numsparse as ns
i, j = ns.indices("i j")
def double(A: ns.CSR[i, j]) -> ns.CSR[i, j]:
    return 2 * A
kernel = ns.sparse_kernel(double)
print(ns.runtime.compat.shape_of, [kernel(sp.csr_array(np.eye(2))).toarray().tolist() for _ in range(2)])
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.strip() == f"operator.attrgetter('shape') {[[[2.0, 0.0], [0.0, 2.0]]] * 2}"
