"""Counting the turns that a kernel's plain loops take, beside those that `explain` predicts."""

import contextlib
import dataclasses
import re
from unittest import mock

from numsparse.backend.numba.loader import load
from numsparse.calls.variants import Variant
from numsparse.compiler import PLAIN_PASSES, generate

_LOOP = re.compile(r"^( +)(for|while) (?:.|\n)*?:(  #.*)?\n", re.MULTILINE)


def _ticking(variant):
    """The variant's plain source, in which each loop of a stage starts by calling `tick`."""
    source = generate(variant.plan, PLAIN_PASSES)
    text, bodies = source.text, dict(source.bodies)
    for name, body in source.bodies.items():
        if name.startswith(("count", "compute")):
            bodies[name] = _LOOP.sub(r"\g<0>\1    tick()\n", body)
            text = text.replace(body, bodies[name])
    return load(dataclasses.replace(source, text=text, bodies=bodies))


@contextlib.contextmanager
def calling_at_each_step(tick):
    """This holds for kernels that are first called inside."""
    with mock.patch.object(Variant, "loaded", property(_ticking)), mock.patch("builtins.tick", tick, create=True):
        yield


def predicted_steps(kernel, *args, **kwargs):
    (steps,) = re.findall(r"predicted work +(\S+) loop steps", str(kernel.explain(*args, **kwargs)))
    return float(steps.replace(",", ""))
