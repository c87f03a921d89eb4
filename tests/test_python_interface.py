"""Bad input to the Python interface raises ordinary exceptions that name the cause."""

import inspect
import pickle
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kaldi_mplda import DataWarning, MixturePlda, Utterances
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
        (lambda m: m.fit(X, SPEAKERS), "needs each utterance's SNR.*alignment='vector'"),
        (lambda m: m.fit(X, SPEAKERS[1:], SNR), "320 vectors, but speakers"),
        (lambda m: m.fit(X, 0 * SPEAKERS, SNR), "1 speakers"),
        (lambda m: m.fit(X, np.arange(320), SNR), "2 or more utterances"),
        (lambda m: m.fit(0 * X + 1, SPEAKERS, SNR), "all the same"),
        (lambda m: m.fit(spoilt(X, 0), SPEAKERS, SNR), "vector 7 is all zeros"),
        (lambda m: m.score_matrix(X, spoilt(X, 0), SNR, SNR), "vector 7 is all zeros"),
        (
            lambda m: m.enroll(X, SNR, cohort=spoilt(X, 0), cohort_snr=SNR),
            "cohort: vector 7 is all",
        ),
        (lambda m: m.enroll(X, SNR).score(0 * X[0], 9), "vector 0 is all zeros"),
        (lambda m: m.adapted(spoilt(X, 0), SNR), "vector 7 is all zeros"),
        (lambda m: m.transform(spoilt(X, 0)), "vector 7 is all zeros"),
        (lambda m: m.set_params(shrunk=1), "no parameter 'shrunk'"),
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
        (lambda m: m.fit(X, spoilt(SPEAKERS / 1, np.nan), SNR), "speakers has no label.*row 7"),
        (lambda m: m.fit(X, spoilt(SPEAKERS.astype(object), "a"), SNR), "all text, or all"),
        (lambda m: m.score_matrix(X, X, SNR, SNR, raw_scores="false"), "True or False"),
        (lambda m: m.score_matrix(X, X, SNR, SNR, calibration="file"), "load_calibration"),
        (lambda m: m.cluster(Utterances.of(X, SNR).take(slice(0))), "no vectors"),
        (lambda _: MixturePlda(0), "n_components"),
        (lambda _: MixturePlda(shrink="lots"), "shrink must be one of"),
        (lambda _: MixturePlda().transform(X), "not trained"),
        (lambda _: MixturePlda.load("/nowhere"), "cannot read /nowhere"),
    ],
)
def test_causes_are_named(model, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(model)


METHODS = "fit score_matrix score_pairs score_recording enroll calibrate adapted cluster"


@pytest.mark.parametrize("name", METHODS.split())
def test_a_mistyped_keyword_is_an_error_about_that_function(model, name):
    with pytest.raises(TypeError, match=rf"{name}\(\) got an unexpected keyword argument 'topn'"):
        getattr(model, name)(X, topn=1)


def test_every_parameter_is_named_and_described():
    methods = inspect.getmembers(MixturePlda, inspect.isroutine)
    public = [f for name, f in methods if name[0] != "_" and f.__module__ == MixturePlda.__module__]
    for function in {MixturePlda, Utterances.of, *public} - {MixturePlda.set_params}:
        for name, parameter in inspect.signature(function).parameters.items():
            assert parameter.kind is not parameter.VAR_KEYWORD
            assert name == "self" or name in function.__doc__, (function, name)


def test_scikit_learn_can_clone_it(model):
    from sklearn.base import clone

    original = MixturePlda(2, alignment="hard", snr_thresholds=[12.0])
    assert clone(original).get_params() == original.get_params()
    copy = clone(model).set_params(n_components=2)
    assert not hasattr(copy, "means_")
    assert len(copy.fit(X, SPEAKERS, SNR).means_) == 2
    assert repr(copy) == "MixturePlda(n_components=2, shrink='none')"


def test_scikit_learns_tools_accept_it():
    from sklearn.exceptions import NotFittedError
    from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.validation import check_is_fitted

    def separation(fitted, x, speakers):
        scores, same = fitted.score_matrix(x, x), speakers[:, None] == speakers
        return scores[same].mean() - scores[~same].mean()

    model = MixturePlda(1, shrink="none")
    folds = {"cv": GroupKFold(2), "scoring": separation, "error_score": "raise"}
    assert cross_val_score(model, X, SPEAKERS, groups=SPEAKERS, **folds).min() > 0
    search = GridSearchCV(model, {"speaker_gain": [0.01, 1]}, **folds)
    assert search.fit(X, SPEAKERS, groups=SPEAKERS).best_params_ == {"speaker_gain": 1}
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    first, last = make_pipeline(model, StandardScaler()), make_pipeline(StandardScaler(), model)
    assert first.fit_transform(X, SPEAKERS).shape == last.fit(X, SPEAKERS).transform(X).shape
    check_is_fitted(model)


def test_an_enrolment_keeps_none_of_the_callers_arrays(model):
    pairs = np.argwhere(np.ones((320, 320)))
    labels = np.equal(*SPEAKERS[pairs.T])
    cohort = {"cohort": X.copy(), "cohort_snr": SNR.copy()}
    calibration = model.calibrate(X, X, pairs, labels, SNR, SNR, **cohort)
    expected = model.score_matrix(X, X, SNR, SNR, calibration=calibration, **cohort)
    x, snr = X.copy(), SNR.copy()
    enrollment = model.enroll(x, snr, calibration=calibration, **cohort)
    for array in (x, snr, *cohort.values(), model.means_):
        array += 1
    np.testing.assert_allclose(enrollment.score(X, SNR), expected, atol=1e-4)


def test_one_vector_is_checked_for_mismatched_preprocessing(model, recwarn):
    enrollment = model.enroll(X, SNR)
    for vector, snr in zip(X, SNR, strict=True):
        enrollment.score(vector, snr)
    assert not recwarn
    with pytest.warns(DataWarning, match="far from the training data"):
        enrollment.score(30 * X[0], SNR[0])


def test_the_advice_for_a_missing_snr_works(model):
    enrollment = model.enroll(X, SNR)
    with pytest.raises(ValueError, match="missing_snr='prior'"):
        enrollment.score(X[0])
    expected = model.score_matrix(X, X[0], SNR, missing_snr="prior")
    assert_array_equal(enrollment.score(X[0], missing_snr="prior"), expected)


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
    scripts = entry_points(group="console_scripts")
    commands = [script.module for script in scripts if script.module.startswith("kaldi_mplda")]
    assert len(commands) == 16
    assert "numpy" not in loaded(f"import {', '.join(commands)}")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_vector_whose_square_overflows_is_not_taken_for_zeros(model):
    large, huge = (spoilt(X, np.float32(scale) * X[7]) for scale in (1e9, 1e30))
    expected = model.score_matrix(large, large, SNR, SNR)
    np.testing.assert_allclose(model.score_matrix(huge, huge, SNR, SNR), expected, atol=1e-3)
    with pytest.raises(ValueError, match="far too large"):
        model.cluster(1e200 * X.astype(float), SNR)


def test_a_setting_of_another_type_leaves_a_model_that_loads(tmp_path):
    model = MixturePlda(np.int64(2), shrink="none", calibrated=1, power=np.float32(0.7))
    model.fit(X, SPEAKERS, SNR).save(tmp_path / "model")
    again = MixturePlda.load(tmp_path / "model").fit(X, SPEAKERS, SNR)
    assert_array_equal(again.residuals_, model.residuals_)


@pytest.mark.parametrize("blank", [None, np.nan])
def test_utterances_with_no_original_are_not_copies_of_each_other(model, blank):
    marked, plain = (
        Utterances.of(X[:4], SNR[:4], originals=o) for o in ([blank, blank, 5, 5], [0, 1, 2, 2])
    )
    one, other = (
        model.score_matrix(s, X, None, SNR, enroll_speakers=[0] * 4) for s in (marked, plain)
    )
    assert_array_equal(one, other)


def test_utterances_are_taken_by_a_mask_a_list_or_one_row():
    two = Utterances.of(X[:2], SNR[:2])
    for rows in (np.array([False, True]), [1], 1):
        assert_array_equal(two.take(rows).vectors, X[1:2])
