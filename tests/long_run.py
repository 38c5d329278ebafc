"""The long run of the random tests: `python tests/long_run.py [--jitted] [--first SEED] [--count N] [--theme T]`.

With `--gradients` it differentiates the kernels, and with `--programs` it draws SciPy programs for `ns.jit` instead.
"""

import argparse
import gc
import sys
import traceback

from support import random_gradients, random_programs
from support.random_check import check
from support.random_kernels import THEMES, draw


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jitted", action="store_true", help="compile each kernel; the default count is then 1,000")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="how many kernels must be accepted (default 20,000)")
    parser.add_argument("--theme", action="append", choices=sorted(set(THEMES)), help="draw only such kernels")
    parser.add_argument("--programs", action="store_true", help="draw SciPy programs for ns.jit")
    parser.add_argument("--gradients", action="store_true", help="check the gradients of the kernels")
    options = parser.parse_args()
    gc.freeze()  # the collector would otherwise walk all of Numba again and again
    gc.set_threshold(200_000)
    count, seed, accepted, failed = options.count or (1000 if options.jitted else 20000), options.first, 0, []
    while accepted + len(failed) < count:
        try:
            if options.programs:
                random_programs.check(random_programs.draw(seed), options.jitted)
                accepted += 1
            else:
                checker = random_gradients.check if options.gradients else check
                accepted += checker(draw(seed, options.theme or THEMES), options.jitted)
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}:", "".join(traceback.format_exception(error, limit=-2)), flush=True)
        seed += 1
        if seed % 250 == 0:
            print(f"seed {seed}: {accepted} passed, {len(failed)} failed", flush=True)
    print(f"{accepted} passed, {len(failed)} failed, of seeds {options.first} to {seed - 1}", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
