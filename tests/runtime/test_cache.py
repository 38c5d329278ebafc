"""The disk cache: damage, hostile folders, concurrent writers, edited functions and the size limit."""

import errno
import math
import os
import pickle
import random
import stat
import sys
import types

import numba
import numpy as np
import pytest
from support.scripts import output_of, script_process

import numsparse as ns
from numsparse.runtime.jit import cache

i = ns.Index("i")
KEYS = [cache.key_of(number) for number in range(6)]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")

SCRIPT = """
{before}
import numpy as np, numsparse as ns
from numba.core import event
i = ns.Index("i")

@ns.elementwise
def shifted(value):
    return value + {shift}

with event.install_recorder("numba:compile") as compiles:
    @ns.sparse_kernel
    def total(x: ns.Dense[i]) -> ns.Scalar:
        return shifted(x)

    print(total(np.arange(4).astype("{dtype}")), "compiled" if compiles.buffer else "loaded")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMSPARSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(folder, shift=1, dtype="float64", before=""):
    return script_process(folder.parent, SCRIPT.format(shift=shift, dtype=dtype, before=before))


def test_a_warm_process_compiles_nothing_unless_code_or_files_changed(folder):
    assert output_of(start(folder)) == "10.0 compiled"
    assert output_of(start(folder)) == "10.0 loaded"
    for path in folder.rglob("*.code"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    assert output_of(start(folder)) == "10.0 compiled"
    assert output_of(start(folder, shift=2)) == "14.0 compiled"
    assert output_of(start(folder)) == "10.0 loaded"


def test_a_warm_process_loads_its_threads_and_its_interrupt_handler_from_disk(folder):
    script = """
from llvmlite import ir
import numpy as np, numsparse as ns
i = ns.Index("i")

@ns.sparse_kernel
def total(x: ns.Dense[i]) -> ns.Scalar:
    return x

built, add = [], ir.Module.add_global
ir.Module.add_global = lambda module, value: (built.append(value.name), add(module, value))
print(total(np.ones(20_000_000)), any(name.startswith("numsparse_") for name in built))
"""
    outputs = [output_of(script_process(folder.parent, script)) for _ in range(2)]
    assert outputs == ["20000000.0 True", "20000000.0 False"]


def test_eight_processes_fill_one_cache_at_once(folder):
    dtypes = ["float64", "int64"] * 4
    processes = [start(folder, dtype=dtype) for dtype in dtypes]
    assert [output_of(process).split()[0] for process in processes] == ["10.0", "10"] * 4
    assert [output_of(start(folder, dtype=dtype)) for dtype in dtypes[:2]] == ["10.0 loaded", "10 loaded"]
    assert not list(folder.rglob("*.part"))


@posix
def test_a_full_disk_leaves_no_partial_file(folder):
    before = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))"
    assert output_of(start(folder, before=f"import sys; sys.dont_write_bytecode = True; {before}")) == "10.0 compiled"
    assert not list((folder / "code").iterdir())


@pytest.mark.parametrize("length", [0, 10, 32, 40])
def test_a_truncated_entry_is_deleted(folder, length):
    cache.save(KEYS[0], b"machine code" * 9)
    (path,) = folder.rglob("*.code")
    os.truncate(path, length)
    assert cache.load(KEYS[0]) is None
    assert not path.exists()


def test_an_entry_under_another_name_is_not_used(folder):
    cache.save(KEYS[0], b"machine code")
    (folder / "code" / f"{KEYS[0]}.code").rename(folder / "code" / f"{KEYS[1]}.code")
    assert cache.load(KEYS[1]) is None


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    def refuse(*args, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.save(KEYS[0], b"old")
    with monkeypatch.context() as patch:
        # Permissions would not stop root.
        for name in ("open", "mkdir", "utime", "unlink", "replace"):
            patch.setattr(os, name, refuse)
        cache.save(KEYS[1], b"new")
        assert [cache.load(key) for key in KEYS[:2]] == [b"old", None]


def test_a_folder_that_cannot_be_made_is_a_miss(folder):
    folder.write_text("a file")
    cache.save(KEYS[0], b"code")
    ns.clear_cache()
    assert (cache.load(KEYS[0]), folder.read_text()) == (None, "a file")


@posix
def test_the_folder_is_private_and_a_shared_one_is_not_used(folder):
    cache.save(KEYS[0], b"code")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "code")} == {0o700}
    (folder / "code").chmod(0o777)
    cache.save(KEYS[1], b"code")
    assert cache.load(KEYS[0]) is None
    assert len(list(folder.rglob("*.code"))) == 1


def test_the_least_recently_used_entries_go_past_the_size_limit(folder, monkeypatch):
    monkeypatch.setenv("NUMSPARSE_CACHE_MB", "1")
    for age, key in enumerate(KEYS):
        cache.save(key, bytes(300_000))
        os.utime(folder / "code" / f"{key}.code", (age, age))
        assert cache.load(KEYS[0])
    assert [cache.load(key) is not None for key in KEYS] == [True, False, False, False, True, True]


def test_clear_cache_deletes_only_ours(folder):
    cache.save(KEYS[0], b"code")
    theirs = {folder / "notes.txt", folder / "code" / "main.code", folder / f"{KEYS[1]}.code"}
    for path in theirs:
        path.write_text("mine")
    ns.clear_cache()
    assert {path for path in folder.rglob("*") if path.is_file()} == theirs


def kernel_using(held, use="value + held", name="held"):
    """A kernel whose function is the same text each time, and refers to `held` as a global."""
    namespace = {name: held}
    exec(f"def function(value):\n    return {use}", namespace)
    function = ns.elementwise(namespace["function"])

    @ns.sparse_kernel
    def apply(x: ns.Dense[i]) -> ns.Dense[i]:
        return function(x)

    return apply


def module_with(number):
    settings = types.ModuleType("settings")
    settings.inner = types.ModuleType("settings.inner")
    settings.inner.number = number
    return settings


def closure_over(number):
    return ns.elementwise(lambda value: value + number)


@pytest.mark.parametrize(
    ("hold", "use", "name"),
    [
        (float, "value + __held", "__held"),
        (lambda number: (np.full(3, number),), "value + held[0][1]", "held"),
        (module_with, "value + held.inner.number", "held"),
        (closure_over, "held(value)", "held"),
        (lambda number: numba.njit(lambda value: value + number), "held(value)", "held"),
    ],
    ids=["global", "array in a tuple", "module", "closure of a helper", "njit helper"],
)
def test_whatever_a_function_refers_to_is_part_of_its_key(hold, use, name):
    for number in (1.0, 2.0):
        assert kernel_using(hold(number), use, name)(np.zeros(1)) == number


def test_a_kernel_keeps_the_values_it_was_decorated_with():
    table = np.full(3, 1.0)
    kernel = kernel_using((table,), "value + held[0][1]")
    table[:] = 5
    assert kernel(np.zeros(1)) == kernel.reference(np.zeros(1)) == 1


def test_a_kernel_keeps_the_attributes_of_a_module_too():
    settings = module_with(1.0)
    kernel = kernel_using(settings, "value + held.inner.number")
    settings.inner.number = 5.0
    for call in (kernel, kernel.reference, pickle.loads(pickle.dumps(kernel))):
        assert call(np.zeros(1, np.float32)) == 1


def test_modules_that_cannot_be_copied_whole(monkeypatch):
    settings = module_with(1.0)
    settings.inner.outer, settings.draw = settings, random.random
    monkeypatch.setitem(sys.modules, "settings", settings)
    monkeypatch.setitem(sys.modules, "settings.inner", settings.inner)
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: 1.0 if name == "number" else getattr(object, name)
    assert kernel_using(lazy, "value + held.number")(np.zeros(1)) == 1
    for held, use in (
        (settings, "held.inner.outer.inner.number + (held.draw() > 1)"),
        (random, "1 + (held.random() > 1)"),
    ):
        assert pickle.loads(pickle.dumps(kernel_using(held, f"value + {use}")))(np.zeros(1)) == 1


def test_a_function_may_have_the_name_of_an_attribute_that_it_uses():
    exec("def erf(value): return math.erf(value)", namespace := {"math": math})
    namespace["erf"] = ns.elementwise(namespace["erf"])
    assert kernel_using(namespace["erf"], "held(value)")(np.ones(1)) == math.erf(1)


def test_a_function_cannot_read_outside_its_table():
    kernel = kernel_using(np.arange(3.0), "held[int(value)]")
    assert kernel(np.array([2.0, -3])).tolist() == [2, 0]
    for stray in (3.0, 1e12):
        with pytest.raises(IndexError):
            kernel(np.array([0, stray]))


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (numba.config, "CPU_NAME", "other"),
        (numba.config, "OPT", 1),
        (numba, "__version__", "0"),
        (cache, "__file__", __file__),
    ],
    ids=["cpu", "flag", "version", "runtime helpers"],
)
def test_the_toolchain_is_part_of_every_key(owner, name, value, monkeypatch):
    monkeypatch.setattr(cache, "_toolchain", cache._toolchain.__wrapped__)
    assert cache.key_of(0) == KEYS[0]
    monkeypatch.setattr(owner, name, value)
    assert cache.key_of(0) != KEYS[0]


def test_kernels_compile_while_numbas_jit_is_disabled(folder):
    assert output_of(start(folder, before="import os; os.environ['NUMBA_DISABLE_JIT'] = '1'")) == "10.0 compiled"
