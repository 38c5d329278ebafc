"""No step of a conversion or of assembling a result takes more memory than was left when it began."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import BSR, COO, CSC, CSR, DCSR, Dense, sparse_kernel
from numsparse.runtime import memory, spares

i, j, k = ns.indices("i j k")
SIDE, SLACK = 400, 150_000
FULL = np.ones((SIDE, SIDE))
FORMATS = [CSR, CSC, COO, DCSR, BSR(2, 2), ns.Format("compressed", "dense"), ns.Format("dense", "loose_compressed")]
FORMATS += [ns.DIA, ns.SELL]


def peak_within(limit, call, monkeypatch):
    """The most that a call holds in a container of `limit` bytes, and whether it was refused."""
    monkeypatch.setattr(memory, "_WORTH_CHECKING", 1)
    monkeypatch.setattr(memory, "available_bytes", lambda: limit - tracemalloc.get_traced_memory()[0])
    spares.drop_spares()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1], False
    except MemoryError:
        return tracemalloc.get_traced_memory()[1], True
    finally:
        tracemalloc.stop()


def assert_keeps_to_any_limit(call, monkeypatch):
    monkeypatch.undo()
    call()
    need, _ = peak_within(2**40, call, monkeypatch)
    for limit in np.linspace(0.1, 1, 19) * need:
        assert peak_within(limit, call, monkeypatch)[0] <= limit + SLACK
    assert not peak_within(1.5 * need, call, monkeypatch)[1]


@pytest.mark.parametrize("source", [Dense, *FORMATS], ids=str)
def test_conversions(source, monkeypatch):
    held = ns.tensor(FULL, source)
    for target in (Dense, *FORMATS):
        assert_keeps_to_any_limit(lambda target=target: ns.tensor(held, target), monkeypatch)
    assert_keeps_to_any_limit(lambda: ns.tensor(held[::-1, 2:], CSR), monkeypatch)


def test_sorting_and_summing_an_untidy_operand(monkeypatch):
    untidy = sp.coo_array((FULL.ravel(), np.random.default_rng(0).integers(0, SIDE, (2, FULL.size))))
    assert_keeps_to_any_limit(lambda: ns.tensor(untidy, CSR), monkeypatch)


@pytest.mark.parametrize("order", ["auto", (k, i, j)], ids=str)
@pytest.mark.parametrize("format", [CSR, DCSR, BSR(2, 2)], ids=str)
def test_results(format, order, monkeypatch):
    @sparse_kernel(loop_order=order)
    def outer(A: CSR[i, k], B: CSR[k, j]) -> format[i, j]:
        return A * B

    column, row = sp.csr_array(FULL[:, :1]), sp.csr_array(FULL[:1])
    assert_keeps_to_any_limit(lambda: outer(column, row), monkeypatch)
