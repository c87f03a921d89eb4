"""Rank and detection rates against a slow count."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaldi_mplda.errors import DataWarning
from kaldi_mplda.scores.identification import evaluate_identification


@given(seed=st.integers(0, 999), n_strangers=st.sampled_from([0, 25]))
def test_the_rates_are_those_of_a_slow_count(seed, n_strangers):
    rng = np.random.default_rng(seed)
    callers = np.append(rng.integers(8, size=40), np.full(n_strangers, -1))
    is_target = np.arange(8)[:, None] == callers
    matrix = rng.normal(1.5 * is_target).round(1)  # The rounding makes ties.
    pairs = np.argwhere(np.ones_like(matrix))
    pairs = rng.permutation(np.vstack([pairs, pairs[:50]]))
    listed = tuple(pairs.T)
    found = evaluate_identification(matrix[listed], is_target[listed], pairs, [1, 3], [0.5, 0.1])

    own, others = matrix[callers[:40], range(40)], np.where(is_target, -np.inf, matrix)
    ranks = 1 + (others[:, :40] >= own).sum(axis=0)
    alarms = others.max(axis=0)[40 if n_strangers else 0 :]
    assert (found.n_known, found.n_strangers) == (40, n_strangers)
    assert found.rank_rates == {n: (ranks <= n).mean() for n in (1, 3)}
    for point in found.detections:
        allowed = [t for t in (*own, np.inf) if (alarms >= t).mean() <= point.false_alarm_rate]
        assert point.detection_rate == pytest.approx(((ranks == 1) & (own >= min(allowed))).mean())
        assert point.actual_false_alarm_rate == (alarms >= point.threshold).mean()
        assert point.actual_false_alarm_rate <= point.false_alarm_rate


def test_a_list_that_lacks_pairs_gets_a_warning():
    with pytest.warns(DataWarning, match="only 2 of the 3 enrolments"):
        evaluate_identification(
            [2, 1, 2, 1], [1, 0, 1, 0], [[0, 0], [1, 0], [1, 1], [2, 1]], [1], []
        )
