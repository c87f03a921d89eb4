"""The calibration that default training stores, and the gate that it learns."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import DataWarning, MixturePlda, Utterances
from kaldi_mplda.arrays import shuffle_keys
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.utterances import Speakers
from tests.corpus import read_real
from tests.reference import joint_gaussian_score

DIMENSION = 24


def draw(simulator, n_speakers, rng):
    """Simulated vectors that shortness damages as well as noise."""
    sample = simulator.sample([10] * n_speakers)
    durations = rng.uniform(1, 10, len(sample.snr))
    x = sample.vectors + rng.normal(size=sample.vectors.shape) * 5 / durations[:, None]
    return Utterances.of(x, sample.snr, durations=durations), sample.speakers


@pytest.fixture(scope="module")
def world():
    simulator, rng = Simulator(DIMENSION, seed=4, contrast=6), np.random.default_rng(0)
    train, test = draw(simulator, 400, rng), draw(simulator, 150, rng)
    return MixturePlda().fit(*train), train, test


def halves(test):
    first = np.arange(len(test[1])) % 10 < 4
    return [(test[0].take(np.flatnonzero(side)), test[1][side]) for side in (first, ~first)]


def measured(scores, enrolled, tested):
    return compute_metrics(scores.ravel(), (enrolled[:, None] == tested).ravel())


@pytest.mark.parametrize(
    "way",
    [
        "single",
        "pooled",
        "means",
        "cohort",
        "speakers of a cohort",
        "no durations",
        "top 1",
        "mean",
    ],
)
def test_scores_are_calibrated(world, way):
    model, train, test = world
    (enroll, whose), (tests, tested) = halves(test)
    options = {
        "pooled": {"enroll_speakers": whose},
        "cohort": {"cohort": train[0]},
        "top 1": {"top_n": 1},
        "mean": {"mean": tests.vectors.mean(axis=0)},
        "speakers of a cohort": {"cohort": train[0], "cohort_speakers": train[1]},
    }.get(way, {})
    if way == "means":
        enroll = Speakers.of(enroll, whose).means()
    if way == "no durations":
        enroll, tests = (Utterances.of(side.vectors, side.snr) for side in (enroll, tests))
    whose = np.unique(whose) if way in ("pooled", "means") else whose
    metrics = measured(model.score_matrix(enroll, tests, **options), whose, tested)
    assert metrics.cllr - metrics.min_cllr < 0.06


@pytest.mark.parametrize("n_features", [1, 6])
def test_it_equals_its_formula(world, n_features):
    """Files of format version 2 have a term for each pair of six features."""
    model, _, (data, _) = world
    if n_features == 6:
        terms = np.random.default_rng(0).normal(0, 0.05, (2, 6, 6))
        log_slope, offset = terms + terms.transpose(0, 2, 1)
        stored = replace(model.backend.calibration, log_slope=log_slope, offset=offset)
        model = MixturePlda.from_backend(replace(model.backend, calibration=stored))
    some, quality, stored = data.take(slice(20)), model.backend.quality, model.backend.calibration
    centred = some.vectors - model.backend.preprocessing.centre
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    measures = np.c_[centred / lengths, np.ones(20)] @ quality.weights.T
    known = np.c_[1 / (1 + 10 ** (some.snr / 20)), np.log(some.durations)]
    known = ((known - quality.tables[0]) * quality.tables[1]).clip(*quality.limits[:, :2])
    reliability = measures[:, 3] + (known - measures[:, :2]) @ quality.slopes
    measures = np.c_[known, measures[:, 2], reliability].clip(*quality.limits)
    f = np.c_[np.ones(20), measures, (measures[:, 3] ** 2 - 1) / 2][:, :n_features]
    raw = model.score_matrix(some, some, raw_scores=True)
    x = np.exp(f @ stored.log_slope @ f.T) * (raw - stored.pivot) + f @ stored.offset @ f.T
    expected = np.logaddexp(x, stored.floor)
    assert_allclose(expected, expected.T, atol=1e-4)
    assert_allclose(model.score_matrix(some, some), expected, atol=1e-4)
    assert_allclose(model.score_recording(some), expected, atol=1e-4)
    assert_allclose(
        model.score_pairs(data, data, [[3, 17], [999, 1]])[0], expected[3, 17], atol=1e-4
    )


def test_a_cohort_moves_calibrated_scores_without_scaling_them(world):
    model, (cohort, _), (data, _) = world
    some, options = data.take(slice(30)), {"cohort_top": 80, "cohort_weight": 1}
    floor = model.backend.calibration.floor[0]

    def unfloored(scores):
        return scores + np.log1p(-np.exp(floor - scores))

    against = unfloored(model.score_matrix(some, cohort).clip(floor + 1e-9))
    usual, high = np.quantile(
        against[:, np.argsort(shuffle_keys(cohort.vectors))[::4]],
        [0.5, 0.8],
        axis=1,
        method="nearest",
        keepdims=True,
    )
    against[against > usual + 3.5 * (high - usual) / 0.8416] = -np.inf
    tops = np.sort(against)[:, -80:].mean(axis=1)
    shifts = tops - model.backend.calibration.impostors[0, 1]  # 80 is 2% of the cohort
    plain = unfloored(model.score_matrix(some, some).clip(floor + 1e-9))
    expected = np.logaddexp(plain - (shifts[:, None] + shifts) / 2, floor)
    assert_allclose(model.score_matrix(some, some, cohort=cohort, **options), expected, atol=1e-3)


def test_a_learned_gate_sorts_by_all_the_damage_and_scores_exactly(world):
    data, speakers = world[1]
    model = MixturePlda(shrink="none", gate="learned").fit(data, speakers)
    gates = model.backend.log_gate(data)
    for column in (data.snr, data.durations):
        assert (
            np.median(column[gates.argmax(axis=1) == 0])
            < np.median(column[gates.argmax(axis=1) == 2]) - 1
        )
    expected = joint_gaussian_score(model, data.vectors[0], data.vectors[1], gates[0], gates[1])
    assert_allclose(model.score_pairs(data, data, [[0, 1]]), expected, atol=1e-3)


def test_like_durations_are_not_taken_for_a_sign_of_identity():
    simulator = Simulator(DIMENSION, seed=4, contrast=4)
    train = simulator.sample([8] * 300)
    durations = np.random.default_rng(0).uniform(2, 20, 300)[train.speakers]  # of no effect
    model = MixturePlda().fit(
        Utterances.of(train.vectors, train.snr, durations=durations), train.speakers
    )
    x, snr = train.vectors[:200], train.snr[:200]
    short, long = (Utterances.of(x, snr, durations=np.full(200, seconds)) for seconds in (3, 18))
    alike = model.score_matrix(short, short) + model.score_matrix(long, long)
    assert abs((alike / 2 - model.score_matrix(short, long)).mean()) < 0.5


def test_durations_lower_the_error(world):
    model, (data, speakers), test = world
    without = MixturePlda(alignment="snr").fit(data.vectors, speakers, data.snr)
    (enroll, whose), (tests, tested) = halves(test)
    ours, theirs = (
        measured(m.score_matrix(enroll, tests), whose, tested) for m in (model, without)
    )
    assert not without.backend.learned_gate
    assert ours.eer_percent < 0.97 * theirs.eer_percent


@pytest.mark.parametrize(
    "settings",
    [{"preset": "paper"}, {"shrink": "none"}, {"n_components": 1}, {"calibrated": False}],
)
def test_where_scores_stay_raw(world, settings):
    data, speakers = world[1]
    assert (
        MixturePlda(**settings).fit(data.take(slice(600)), speakers[:600]).backend.calibration
        is None
    )


def test_after_a_pca_the_scores_are_raw(world):
    model, _, (data, _) = world
    some = data.take(slice(60))
    with pytest.warns(DataWarning, match="does not hold after a PCA"):
        scores = model.score_recording(some, target_energy=0.5)
    assert_allclose(scores, model.score_recording(some, raw_scores=True))


def test_the_users_own_calibration_goes_on_top(world):
    model, _, test = world
    (enroll, whose), (tests, tested) = halves(test)
    pairs = np.random.default_rng(0).integers((len(whose), len(tested)), size=(200_000, 2))
    labels = whose[pairs[:, 0]] == tested[pairs[:, 1]]
    own = model.calibrate(enroll, tests, pairs, labels)
    before, after = (
        compute_metrics(model.score_pairs(enroll, tests, pairs, calibration=c), labels)
        for c in (None, own)
    )
    assert after.cllr < before.cllr
    with pytest.raises(ValueError, match="--raw-scores"):
        model.score_pairs(enroll, tests, pairs, calibration=own, raw_scores=True)


@pytest.mark.parametrize("change", ["smoothing", "Kaldi's update"])
def test_a_change_to_the_covariances_drops_the_calibration(world, tmp_path, change):
    model, _, (data, _) = world
    with pytest.warns(DataWarning, match=f"does not hold after {change}"):
        new = (
            model.smoothed(0.5) if change == "smoothing" else model.adapted(data, mean_diff_scale=1)
        )
    new.save(tmp_path / "new")
    assert "scores: raw" in MixturePlda.load(tmp_path / "new").summary()
    assert model.smoothed(0).summary() == model.summary()


@pytest.mark.filterwarnings("ignore:.*after a PCA")
def test_a_recording_too_short_for_its_pca_has_raw_scores_like_the_others(world):
    model, _, (data, _) = world
    two = data.take(slice(2))
    assert_allclose(
        model.score_recording(two, target_energy=0.5), model.score_recording(two, raw_scores=True)
    )


def test_an_export_says_that_it_leaves_the_calibration_behind(world):
    model = MixturePlda(1, shrink="none", calibrated=True).fit(*world[1])
    with pytest.warns(DataWarning, match="raw scores"):
        model.to_kaldi()


def test_counts_play_no_part_in_training(world):
    data, speakers = world[1][0].take(slice(300)), world[1][1][:300]
    counted = data.with_columns(counts=np.full(300, 3))
    one, other = (MixturePlda().fit(some, speakers).summary() for some in (data, counted))
    assert one == other


@pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
def test_a_calibration_from_clean_speech_costs_no_ranking_in_the_field(shared):
    data, speakers = read_real(shared / "field/train", "campplus")
    clean = np.flatnonzero(data.snr > 25)
    model = MixturePlda().fit(data.take(clean), speakers[clean])
    (enroll, whose), (tests, tested) = (
        read_real(shared / "field" / s, "campplus") for s in ("enroll", "test")
    )
    raw, calibrated = (
        measured(model.score_matrix(enroll, tests, raw_scores=flag), whose, tested)
        for flag in (True, False)
    )
    assert calibrated.eer_percent == pytest.approx(raw.eer_percent, rel=0.01)
    assert calibrated.min_dcf == pytest.approx(raw.min_dcf, rel=0.01)


def test_a_cohort_of_few_speakers_is_not_ignored(world):
    model, (cohort, speakers), (data, _) = world
    some, few = data.take(slice(30)), cohort.take(np.flatnonzero(speakers < 45))
    assert (
        abs(model.score_matrix(some, some, cohort=few) - model.score_matrix(some, some)).max() > 0.1
    )


@pytest.mark.parametrize("factor", [100, 16000, 1 / 60])
def test_durations_in_other_units_are_noticed(world, factor):
    model, _, (data, _) = world
    with pytest.warns(DataWarning, match="test: the durations lie far .* frames"):
        model.score_matrix(data.take(1), data.with_columns(durations=factor * data.durations))


def test_a_table_that_has_shifted_names_the_command_that_mends_it(shared, recwarn):
    model = MixturePlda().fit(*read_real(shared / "field/train", "campplus"))
    own, learnt, acted = (
        read_real(shared / name, "campplus")[0]
        for name in ("field/test", "real/ravdess/a", "real/ravdess/b")
    )
    adapted = model.adapted(learnt)
    recwarn.clear()
    model.score_matrix(own.take(0), own)
    adapted.score_matrix(acted.take(0), acted)
    assert not recwarn
    with pytest.warns(DataWarning, match="another domain.*ivector-mplda-adapt"):
        model.score_matrix(acted.take(0), acted)
