"""Write the source of many random kernels to a folder, to `diff -r` before and after a change to the compiler."""

import argparse
import contextlib
import gc
import warnings
from pathlib import Path

from support.forcing import forced
from support.random_check import kernel_of
from support.random_kernels import draw

import numsparse as ns


def source_of(case):
    """What the case's own call would run."""
    with forced(case.knobs):
        kernel = kernel_of(case)
        sizes = {name: size for name, size in case.sizes.items() if name in kernel.variants.rules.names}
        return kernel.variant_for(**case.arguments, sizes=sizes)[0].source.text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1100, help="how many seeds to draw; a few are refused")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    gc.freeze()  # the collector would otherwise walk all of Numba again and again
    gc.set_threshold(200_000)
    for seed in range(options.count):
        with contextlib.suppress(ns.KernelError, ns.ShapeError, TypeError):
            (options.folder / f"{seed}.txt").write_text(source_of(draw(seed)))
