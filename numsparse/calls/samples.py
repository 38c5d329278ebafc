"""The statistics that a call is planned with, rounded so that data which are much alike share a plan."""

import math
from collections.abc import Hashable, Mapping

from numsparse.calls.recent import Recent
from numsparse.notation.program import Program
from numsparse.plan.estimates import Estimates
from numsparse.plan.joins import Statistics, has_choices
from numsparse.plan.sampling import sample
from numsparse.storage.packed import Packed

_WORTH_SAMPLING = 2048  # entries; with fewer, even a quadratic plan takes milliseconds


def _to_powers_of_two(statistics: Statistics) -> Statistics:
    rounded = ([(key, 2.0 ** round(math.log2(factor))) for key, factor in own] for own in statistics)
    return Statistics(*(tuple(pair for pair in own if pair[1] != 1) for own in rounded))


class Samples:
    """What one kernel has sampled. Like the fast path, it takes calls with equal shapes and counts for equal."""

    def __init__(self) -> None:
        self._taken: Recent[Hashable, Statistics] = Recent()

    def refined(self, estimates: Estimates, program: Program, tensors: Mapping[str, Packed]) -> Estimates:
        """The estimates of a call's class, with those statistics of its arguments that can change the plan."""
        definitions = list(filter(has_choices, program.definitions()))
        counts = [len(tensor.values) for tensor in tensors.values() if not tensor.format.is_dense]
        if not definitions or sum(counts) < _WORTH_SAMPLING:
            return estimates
        key = program.results, *counts, *(tensor.shape for tensor in tensors.values())
        return estimates.knowing(self._taken.find(key, lambda: _to_powers_of_two(sample(definitions, tensors))))
