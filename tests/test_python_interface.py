"""Bad input to the Python interface raises ordinary exceptions that name the cause."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kaldi_mplda import MixturePlda, Utterances
from kaldi_mplda.simulation import Simulator

SAMPLE = Simulator(6).sample([8] * 40)
X, SPEAKERS, SNR = SAMPLE.vectors, SAMPLE.speakers, SAMPLE.snr


@pytest.fixture(scope="module")
def model():
    return MixturePlda(3, shrink="none").fit(X, SPEAKERS, SNR)


def spoilt(values, bad):
    values = values.copy()
    values[7] = bad
    return values


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.fit(spoilt(X, np.nan), SPEAKERS, SNR), "vector 7 .* not finite"),
        (lambda m: m.fit(X, SPEAKERS, spoilt(SNR, np.nan)), "NaN, first in row 7"),
        (lambda m: m.fit(X, SPEAKERS, spoilt(SNR, np.inf)), "row 7 is inf"),
        (lambda m: m.fit(X, SPEAKERS), "needs each utterance's SNR"),
        (lambda m: m.fit(X, SPEAKERS[1:], SNR), "320 vectors, but speakers"),
        (lambda m: m.fit(X, 0 * SPEAKERS, SNR), "1 speakers"),
        (lambda m: m.fit(X, np.arange(320), SNR), "2 or more utterances"),
        (lambda m: m.fit(0 * X, SPEAKERS, SNR), "all the same"),
        (lambda m: m.fit(X[SPEAKERS], SPEAKERS, SNR), "all the same"),
        (lambda m: m.fit([[1, 2], [3]], [0, 1], [0, 1]), "array of numbers"),
        (lambda m: m.score_matrix(X[:, 1:], X, SNR, SNR), "enrolment: .*5.*6"),
        (lambda m: m.score_matrix(X, X, SNR), "test: .*SNR"),
        (lambda m: m.score_matrix(X, X, SNR, SNR[1:]), "snr has shape"),
        (lambda m: m.score_matrix(X, X, SNR, SNR, top_n=0), "top_n"),
        (lambda m: m.score_matrix(X, X, SNR, SNR, cohort=X), "cohort: .*SNR"),
        (lambda m: m.score_matrix(X, X, SNR, SNR, cohort_snr=SNR), "without a cohort"),
        (lambda m: m.score_matrix(X, X, SNR, SNR, mean=[0, 1]), "mean has dimension 2"),
        (lambda m: m.score_pairs(X, X, [[0, 320]], SNR, SNR), "test row 320"),
        (lambda m: m.score_pairs(X, X, [[-1, 0]], SNR, SNR), "enrolment row -1"),
        (lambda m: m.score_pairs(X, X, [[0.5, 1]], SNR, SNR), "row numbers"),
        (lambda m: m.calibrate(X, X, [], [], SNR, SNR), "no trials"),
        (lambda m: m.transform(X.T), "dimension 320"),
        (lambda _: Utterances.of(X, counts=0 * SNR), "counts must be positive"),
        (lambda _: Utterances.of(X, posteriors=-np.ones((320, 3))), "no logs"),
        (lambda _: MixturePlda(0), "n_components"),
        (lambda _: MixturePlda(shrink="lots"), "shrink must be one of"),
        (lambda _: MixturePlda().transform(X), "not trained"),
        (lambda _: MixturePlda.load("/nowhere"), "cannot read /nowhere"),
    ],
)
def test_causes_are_named(model, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(model)


def test_lists_and_labels_of_any_kind_are_taken_and_inputs_left_alone(model):
    x, snr = X.astype(float), SNR.copy()
    other = MixturePlda(3, shrink="none").fit(x.tolist(), [f"{s:02}" for s in SPEAKERS], list(snr))
    np.testing.assert_allclose(other.residuals_, model.residuals_, atol=1e-9)
    other.fit(x, SPEAKERS, snr).score_matrix(x, x, snr, snr, top_n=1)
    other.score_recording(x, snr)
    assert_array_equal(x, X)
    assert_array_equal(snr, SNR)
    assert model.score_pairs(X, X, [], SNR, SNR).shape == (0,)


def test_a_model_survives_saving_and_pickling(model, tmp_path):
    expected = model.score_matrix(X, X, SNR, SNR)
    model.save(tmp_path / "model")
    for copy in (MixturePlda.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.score_matrix(X, X, SNR, SNR), expected)


def test_the_class_and_the_commands_import_only_what_they_need():
    def loaded(statement):
        code = f"import sys; {statement}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not loaded("from kaldi_mplda import MixturePlda") & {"scipy", "pyarrow", "matplotlib"}
    assert "numpy" not in loaded("from kaldi_mplda.cli import score, train, evaluate, compute_snr")
