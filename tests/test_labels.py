"""Labels keep their values and types, wherever the Python interface takes them."""

import numpy as np
import pytest

from kaldi_mplda import InputError, Utterances
from kaldi_mplda.utterances import Speakers, label_numbers, sorted_labels


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 2**63 + 1, 2**63 + 2],
        [1234567890123456789, 2**63 + 1, 2**70],
        [0.5, 1, 2**53 + 1],
        ["a", "a\0", "b"],
        [b"a", b"a\0", b"b"],
        ["007", "7", "7.0"],
    ],
)
def test_labels_in_a_list_stay_exact_and_distinct(labels):
    assert repr(sorted_labels(labels[::-1])) == repr(labels)
    assert label_numbers(labels, 3, "speakers").tolist() == [0, 1, 2]
    copies = Utterances.of(np.eye(3), originals=labels)
    assert Speakers.of(copies, [0, 0, 0]).copy_weights().tolist() == [1, 1, 1]


def test_numpy_scalars_become_python_values():
    assert repr(sorted_labels([np.uint64(2**63 + 1), np.int64(-1)])) == repr([-1, 2**63 + 1])


@pytest.mark.parametrize(
    ("labels", "cause"), [([1, "1"], "all text, or all numbers"), (["a", np.nan], "no label")]
)
def test_a_mixed_list_is_not_turned_into_text(labels, cause):
    with pytest.raises(InputError, match=cause):
        label_numbers(labels, 2, "speakers")
