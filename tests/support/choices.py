"""Where the random tests get their choices: from a seed, or from Hypothesis, which can then shrink a failure.

Hypothesis shrinks each choice towards the first item, the lowest number and `False`, so those must be the simplest.
"""

import functools
import random

import numpy as np
from hypothesis import strategies as st


class Choices:
    """Every kind of choice, in terms of `below`."""

    def below(self, count):
        raise NotImplementedError

    def part(self, make):
        """`make()`, whose choices belong together."""
        return make()

    def pick(self, items):
        return items[self.below(len(items))]

    def between(self, least, most):
        return least + self.below(most - least + 1)

    def chance(self, probability):
        return self.below(100) >= 100 - round(100 * probability)

    def some(self, items, least, most):
        items = list(items)
        return [items.pop(self.below(len(items))) for _ in range(min(len(items), self.between(least, most)))]

    def array(self, items, shape):
        """An array of some items. It takes two choices whatever its shape, so that sizes can shrink around it."""
        seed, kinds = self.below(1 << 16), self.pick([1, 2, *[len(items)] * 18])
        return np.random.default_rng(seed).choice(items[:kinds], shape)


class Seeded(Choices):
    def __init__(self, seed):
        self.below = random.Random(seed).randrange


@functools.cache
def _below(count):
    return st.sampled_from(range(count))


@st.composite
def _part(draw, make):
    return draw(st.just(make))()


class Shrinkable(Choices):
    def __init__(self, draw):
        self.draw = draw

    def below(self, count):
        return self.draw(_below(count))

    def part(self, make):
        return self.draw(_part(make))  # Hypothesis tries to drop a part, and to put an inner one in its place
