"""What the table says of its own columns."""

import numpy as np

from kaldi_mplda.scores.comparison import compare_systems
from kaldi_mplda.scores.report import format_table


def test_the_table_says_whose_primary_cost_it_gives():
    is_target = np.arange(200) < 50
    scores = np.random.default_rng(0).normal(3.0 * is_target)
    table = format_table(compare_systems({"system": scores}, is_target))
    (note,) = (line for line in table.splitlines() if line.startswith("Cprim"))
    assert "SRE12" in note and "0.01 and 0.001" in note
