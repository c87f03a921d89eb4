"""A cohort gives plain AS-norm, unless it holds the people who are scored."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import MixturePlda, load_calibration
from kaldi_mplda.scores.metrics import compute_metrics
from tests.corpus import read_real

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
COSINE, SAVED = MixturePlda.cosine(), Path(__file__).parents[1] / "saved"


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def plain_as_norm(enroll, test, cohort, top):
    of_e, of_t = (np.sort(unit(x) @ unit(cohort).T)[:, -top:] for x in (enroll, test))
    raw = unit(enroll) @ unit(test).T
    return ((raw.T - of_e.mean(1)) / of_e.std(1)).T / 2 + (raw - of_t.mean(1)) / of_t.std(1) / 2


@pytest.mark.parametrize("n_each", [1, 2])
def test_a_cohort_of_voxcelebs_size_gives_wespeakers_scores(n_each):
    rng = np.random.default_rng(0)
    cohort = rng.normal(size=(5994, n_each, 16)) * rng.uniform(0.2, 5, (5994, n_each, 1))
    x, mean = rng.normal(size=(4, 16)), rng.normal(size=16) / 4
    speakers = np.repeat(np.arange(5994), n_each) if n_each > 1 else None
    options = {"cohort": cohort.reshape(-1, 16), "cohort_speakers": speakers, "cohort_top": 300}
    expected = plain_as_norm(x - mean, x - mean, cohort.mean(axis=1) - mean, 300)
    assert_allclose(COSINE.score_matrix(x, x, mean=mean, **options), expected, atol=1e-4)


@pytest.fixture(scope="module")
def real(shared):
    return [read_real(shared / "noisy" / side, "campplus") for side in ("train", "enroll", "test")]


def test_real_strangers_give_plain_as_norm_however_alike_some_are(real):
    cohort, enroll, test = (data.vectors for data, _ in real)
    expected = plain_as_norm(enroll, test, cohort, 100)
    assert_allclose(COSINE.score_matrix(enroll, test, cohort=cohort), expected, atol=1e-3)


@pytest.mark.parametrize("kind", ["cosine", "model"])
@pytest.mark.parametrize("held", ["the tests", "their other calls"])
def test_a_cohort_that_holds_the_people_who_are_scored_does_no_harm(real, kind, held):
    (enroll, whose), (tests, tested) = real[1:]
    model = COSINE if kind == "cosine" else MixturePlda().fit(*real[0])
    earlier = tests.originals % 2 == 0
    cohort = tests.take(earlier) if held == "their other calls" else tests
    tests, same = tests.take(~earlier), (whose[:, None] == tested[~earlier]).ravel()
    plain, normalised = (
        compute_metrics(model.score_matrix(enroll, tests, cohort=own).ravel(), same)
        for own in (None, cohort)
    )
    assert normalised.eer_percent < 1.1 * plain.eer_percent
    assert normalised.act_dcf < 1.1 * plain.act_dcf


def test_a_score_does_not_depend_on_which_of_those_people_are_listed(real):
    (enroll, _), (tests, _) = real[1:]
    cohort = tests.take(slice(0, None, 2))
    whole = COSINE.score_matrix(enroll, tests, cohort=cohort)
    assert_allclose(
        COSINE.score_pairs(enroll, tests, [[7, 9]], cohort=cohort), whole[7, 9], atol=1e-4
    )


@pytest.mark.parametrize("kind", ["cosine", "default"])
def test_a_version_2_calibration_keeps_the_cohort_that_it_was_fitted_with(kind):
    """Release 0.2.0 made these calibrations, and gave these scores."""
    x = np.sin(np.arange(400) ** 2).reshape(100, 4) * (1 + np.arange(100) % 3)[:, None]
    snr, model = (
        np.arange(100) % 30,
        COSINE if kind == "cosine" else MixturePlda.load(SAVED / "v2/default.bin"),
    )
    options = {"cohort": x, "cohort_snr": snr, "cohort_speakers": np.arange(100) // 2}
    calibration = load_calibration(SAVED / f"cohort_calibration_v2_{kind}.txt")
    scores = model.score_pairs(x, x, [[0, 1], [5, 5]], snr, snr, calibration=calibration, **options)
    assert_allclose(
        scores, {"cosine": [-1.82436, 3.51536], "default": [-1.51624, 3.18622]}[kind], atol=1e-3
    )
