"""How kernels and tensors display in a notebook."""

import re
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import BSR, COO, CSC, CSF, CSR, DCSR, Dense

MATRIX = np.arange(48.0).reshape(6, 8) % 5 * (np.arange(8) % 3 > 0)


def card(shown):
    return ET.fromstring(shown._repr_html_())


def painted(tensor):
    """The cells of each picture."""
    pictures = []
    for svg in card(tensor).iter("svg"):
        runs = re.findall(r"M(\d+) (\d+)\.5h(\d+)", "".join(path.get("d") for path in svg.iter("path")))
        pictures.append({(int(y), int(x) + n) for x, y, length in runs for n in range(int(length))})
    return pictures


def nonzeros(array):
    return set(map(tuple, np.argwhere(array).tolist()))


@pytest.mark.parametrize("format", [CSR, CSC, COO, DCSR, BSR(2, 2), Dense, ns.Format("dense", "loose_compressed")])
@pytest.mark.parametrize("window", [np.s_[:, :], np.s_[1::2, ::-1], np.s_[2:2, :]])
def test_a_small_picture_is_the_pattern(format, window):
    whole = ns.tensor(MATRIX, format)
    assert painted(whole) == [nonzeros(MATRIX)]
    assert painted(whole[window]) == [nonzeros(MATRIX[window])]


def test_any_rank_is_shown():
    cube = sp.random_array((4, 5, 6), density=0.1, rng=0).toarray()
    assert painted(ns.tensor(cube, CSF)) == [nonzeros(cube.any(axis=axis)) for axis in (2, 1, 0)]
    assert painted(ns.tensor(np.array([0, 1j, 0, 2]))) == [{(0, 1), (0, 3)}]
    assert len(painted(ns.tensor(np.ones((2,) * 7, bool), COO))) == 3
    assert "2.5" in "".join(card(ns.tensor(np.array(2.5), Dense)).itertext())


def test_a_huge_shape_is_binned():
    side = 2**62
    corners = sp.coo_array(([1.0, 2.0], ([0, side - 1], [side - 1, 0])), shape=(side, side))
    assert painted(ns.tensor(corners, DCSR)) == [{(0, 63), (63, 0)}]


def test_a_lone_entry_shows_beside_a_crowd_and_the_page_stays_small():
    crowd = sp.block_diag([np.ones((500, 500)), sp.coo_array(([1.0], ([63_499], [63_499])))])
    tensor = ns.tensor(crowd, CSR)
    assert painted(tensor) == [{(0, 0), (63, 63)}]
    assert len(tensor._repr_html_()) < 10_000


def test_a_kernel_shows_its_formula_formats_and_options():
    i, j = ns.indices("i j")

    @ns.sparse_kernel(parallel="none")
    def spmv(A: CSC[i, j], x: Dense[j]) -> Dense[i]:
        return A * x

    text = "".join(card(spmv).itertext())
    for part in ("out[i] = sum(A[i, j] * x[j], over=j)", "dense j > compressed i", "parallel='none'", spmv.source):
        assert part in text


def test_importing_the_package_loads_no_display_code():
    script = "import sys, numsparse; print([m for m in sys.modules if m.startswith('numsparse.explain.')])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
