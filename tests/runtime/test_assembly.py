import numpy as np
import pytest

from numsparse.runtime.assembly import _WIDE_GAP, compact
from numsparse.runtime.threads.team import Threads, form_team


@pytest.mark.parametrize("gap", [1, _WIDE_GAP, _WIDE_GAP + 1, _WIDE_GAP + 2])
@pytest.mark.parametrize("second", [0, 1, _WIDE_GAP // 2 + 1, _WIDE_GAP + 1, 40 * _WIDE_GAP + 3])
def test_closing_the_gap_between_two_spans_keeps_every_entry_in_order(gap, second):
    first = 2 * _WIDE_GAP
    team = form_team(0, Threads.ALWAYS, chunks=2)
    team.cuts[1] = 1
    spans = np.array([0, first, first + gap, first + gap + second])
    pos, crd = np.array([0, first, spans[3]], np.int32), np.arange(spans[3], dtype=np.int32)
    expected = np.delete(crd, np.s_[first : first + gap])

    crd, vals = compact(team, spans, pos, (crd, crd / 2))

    np.testing.assert_array_equal(crd, expected)
    np.testing.assert_array_equal(vals, expected / 2)
    assert pos.tolist() == [0, first, first + second]
