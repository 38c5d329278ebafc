"""What the name of an index says. Pickles hold these spellings."""

import pytest

from numsparse.notation.origin import Kind, Origin, argument_axis, auxiliary, origin_of, private, result_axis


@pytest.mark.parametrize(
    ("name", "stored", "origin"),
    [
        ("place", "place", Origin(Kind.USER, "place")),
        (argument_axis("A", 1), "A.1", Origin(Kind.ARGUMENT_AXIS, "A.1")),
        (result_axis(3), "place'3", Origin(Kind.RESULT_AXIS, "place")),
        (auxiliary("block", 2), "block'2", Origin(Kind.AUXILIARY, "block")),
        (private("place", 4, "inner"), "place'4'inner", Origin(Kind.USER, "place", "inner")),
        (private(result_axis(3), 4, "inner"), "place'3'4'inner", Origin(Kind.RESULT_AXIS, "place", "inner")),
        (private(private("k", 1, "inner"), 2, "outer"), "k'1'inner'2'outer", Origin(Kind.USER, "k", "inner")),
    ],
)
def test_a_name_gives_its_origin(name, stored, origin):
    assert name == stored and origin_of(name) == origin
