"""The statistics that a call is planned with. Data that are much alike share them, and so share a plan."""

import math
from collections.abc import Hashable, Mapping

from numsparse.calls.recent import Recent
from numsparse.notation.program import Program
from numsparse.plan.estimates import Estimates
from numsparse.plan.joins import Statistics, has_choices
from numsparse.plan.sampling import sample
from numsparse.storage.packed import Packed

_WORTH_SAMPLING = 2048  # entries; with fewer, even a quadratic plan takes milliseconds
_ALIKE = 4  # factors within this ratio of each other would seldom give another plan


def _are_alike(first: Statistics, second: Statistics) -> bool:
    pairs = ((dict(own), dict(other)) for own, other in zip(first, second, strict=True))
    ratios = (own.get(key, 1.0) / other.get(key, 1.0) for own, other in pairs for key in own | other)
    return all(1 / _ALIKE < ratio < _ALIKE for ratio in ratios)


def _rounded(statistics: Statistics) -> Statistics:
    """To powers of two, so that another process finds the same plan on disk."""
    rounded = ([(key, 2.0 ** round(math.log2(factor))) for key, factor in own] for own in statistics)
    return Statistics(*(tuple(pair for pair in own if pair[1] != 1) for own in rounded))


class Samples:
    """What one kernel has sampled. Like the fast path, it takes calls with equal shapes and counts for equal."""

    def __init__(self) -> None:
        self._of_calls: Recent[Hashable, Statistics] = Recent()
        self._of_classes: Recent[Hashable, list[Statistics]] = Recent(lambda _: [])

    def refined(self, estimates: Estimates, program: Program, tensors: Mapping[str, Packed]) -> Estimates:
        """The estimates of a call's class, with those statistics of its arguments that can change the plan."""
        definitions = list(filter(has_choices, program.definitions()))
        counts = [len(tensor.values) for tensor in tensors.values() if not tensor.format.is_dense]
        if not definitions or sum(counts) < _WORTH_SAMPLING:
            return estimates

        def take() -> Statistics:
            found = sample(definitions, tensors)
            known = self._of_classes[program.results, *estimates.sizes.items(), *estimates.stored.items()]
            if not any(_are_alike(own, found) for own in known):
                known.append(_rounded(found))
            return next(own for own in known if _are_alike(own, found))

        key = program.results, *counts, *(tensor.shape for tensor in tensors.values())
        return estimates.knowing(self._of_calls.find(key, take))
