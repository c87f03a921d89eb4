from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kaldi_mplda import DataWarning, InputError, Quality, fit_fusion, load_fusion, save_fusion
from kaldi_mplda.scores.calibration import fit_calibration
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.scores.ranges import ScoreRange

SAVED = Path(__file__).parents[1] / "saved"


def independent(seed, n=40_000):
    """Two systems with independent errors, whose true log-likelihood ratios add."""
    rng, is_target = np.random.default_rng(seed), np.arange(n) % 4 == 0
    llrs = [rng.normal(np.where(is_target, mean, -mean), np.sqrt(2 * mean)) for mean in (1, 2.5)]
    return [100 * llrs[0] + 7, -0.01 * llrs[1]], is_target, sum(llrs)


@pytest.mark.parametrize("extra", [0, 1])
def test_it_finds_the_true_ratio_whatever_the_scales(extra):
    def systems(scores):
        return scores + [np.ones(len(scores[0])), scores[0]] * extra  # useless, and repeated

    fusion, (scores, is_target, truth) = (
        fit_fusion(systems(independent(0)[0]), independent(0)[1]),
        independent(1),
    )
    fused = fusion.apply(systems(scores))
    assert compute_metrics(fused, is_target).cllr < compute_metrics(truth, is_target).cllr + 0.005


def test_with_one_system_it_is_the_calibration(tmp_path):
    (scores, _), is_target, _ = independent(0, 4000)
    pairs, quality = np.random.default_rng(0).integers(50, size=(4000, 2)), Quality(np.arange(50.0))
    expected = fit_calibration(scores, is_target, pairs, quality, quality).prepare(quality, quality)
    save_fusion(fit_fusion([scores], is_target, pairs, quality, quality), tmp_path / "fusion")
    fusion = load_fusion(tmp_path / "fusion")
    assert_allclose(
        fusion.apply([scores], pairs, quality, quality),
        expected.apply_pairs(scores, pairs),
        atol=1e-4,
    )
    for call, cause in [
        (lambda: fusion.apply([scores, scores], pairs, quality, quality), "1 systems, not 2"),
        (lambda: fusion.apply([scores]), "need pairs"),
        (lambda: fusion.apply([scores], pairs), "fitted with the enroll snr"),
        (lambda: fit_fusion(scores, is_target), "one row for each system"),
        (lambda: fit_fusion([scores * np.inf], is_target), "not finite"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def cosine_and_plda(seed, n=5000, targets=0.1):
    rng = np.random.default_rng(seed)
    is_target = rng.random(n) < targets
    return [rng.normal(3 * is_target) / 10, rng.normal(2 * is_target) * 20], is_target


def spoiled(scores, is_target, systems, value, on_targets, count=5):
    scores = [system.copy() for system in scores]
    for system in systems:
        scores[system][np.flatnonzero(is_target == on_targets)[system::2][:count]] = value
    return scores


@pytest.fixture(scope="module")
def fusion():
    return fit_fusion(*cosine_and_plda(0))


@pytest.mark.parametrize("value", [-999, 999, 1e10, -3.4e38])
@pytest.mark.parametrize("on_targets", [True, False])
@pytest.mark.parametrize("systems", [[0], [1], [0, 1]])
def test_placeholders_change_little_in_fitting_or_applying(fusion, value, on_targets, systems):
    scores, is_target = cosine_and_plda(1)
    clean = fusion.apply(scores)
    training, labels = cosine_and_plda(0)
    with pytest.warns(DataWarning, match="system .: 5 scores, such as .* left out of the fit"):
        refitted = fit_fusion(spoiled(training, labels, systems, value, on_targets), labels)
    assert_allclose(refitted.apply(scores), clean, rtol=0.05, atol=0.2)
    with pytest.warns(DataWarning, match="neither for nor against"):
        fused = fusion.apply(spoiled(scores, is_target, systems, value, on_targets))
    assert np.count_nonzero(fused != clean) == 5 * len(systems)
    assert compute_metrics(fused, is_target).cllr < compute_metrics(clean, is_target).cllr + 0.01


@pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
@pytest.mark.parametrize("value", [-999, 1e10])
@pytest.mark.parametrize(("on_targets", "count"), [(True, 1), (False, 1), (True, 50), (False, 400)])
def test_placeholders_leave_one_systems_calibration_as_it_was(value, on_targets, count):
    (scores, _), is_target = cosine_and_plda(0)
    (failed,) = spoiled([scores], is_target, [0], value, on_targets, count)
    pairs, clean = np.zeros((len(scores), 2), int), fit_fusion([scores], is_target).apply([scores])
    for found in (
        fit_fusion([failed], is_target).apply([scores]),
        fit_calibration(failed, is_target).prepare(None, None).apply_pairs(scores, pairs),
    ):
        assert_allclose(found, clean, rtol=0.1, atol=0.3)


@pytest.mark.parametrize(("system", "scale", "value"), [(0, 1, -1), (1, 5, -999), (1, 5, 999)])
def test_a_placeholder_near_the_true_scores_is_known_by_its_repeats(system, scale, value):
    scores, is_target = cosine_and_plda(0)
    scores[system] *= scale
    with pytest.warns(DataWarning, match=f"25 scores, such as {value}"):
        refitted = fit_fusion(spoiled(scores, is_target, [system], value, value < 0, 25), is_target)
    assert_allclose(refitted.weights, fit_fusion(scores, is_target).weights, rtol=0.1)


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 99), st.sampled_from([100, 3000]), st.sampled_from([np.float32, np.float64]))
def test_long_tails_hold_no_outliers(seed, n, precision):
    rng, is_target = np.random.default_rng(seed), np.arange(n) % 4 == 0
    scores = np.where(is_target, rng.normal(10, 10, n), -rng.gamma(2, 30, n)).astype(precision)
    found = ScoreRange.of(scores, is_target)
    assert (found.lowest, found.highest) == (scores.min(), scores.max())


@pytest.mark.parametrize("n", [1, 8, 5000])
def test_swapped_systems_are_refused(fusion, n):
    with pytest.raises(InputError, match=r"ours: most scores lie outside .* cosine.* swapped"):
        fusion.apply(cosine_and_plda(1, n)[0][::-1], names=["ours", "cosine"])


def test_swapped_cosines_are_refused_if_their_ranges_differ():
    def cosines(seed):
        scores, is_target = cosine_and_plda(seed)
        return [scores[0], 0.7 + scores[1] / 600], is_target

    with pytest.raises(InputError, match="swapped"):
        fit_fusion(*cosines(0)).apply(cosines(1)[0][::-1])


@pytest.mark.parametrize(
    ("system", "change"),
    [(0, lambda x: 100 * x), (0, lambda x: 10 * x), (0, lambda x: 2 - x), (1, lambda x: x / 200)],
)
def test_another_systems_scores_are_refused(fusion, system, change):
    scores = cosine_and_plda(1)[0]
    scores[system] = change(scores[system])
    with pytest.raises(InputError, match=f"system {system + 1}: most scores lie"):
        fusion.apply(scores)


@pytest.mark.filterwarnings("error")
@given(
    st.integers(0, 999),
    st.sampled_from([1, 2, 5, 30, 2000]),
    st.sampled_from([0, 0.01, 0.5, 1]),
    st.floats(-2, 2),
    st.floats(0.5, 1.5),
)
def test_honest_lists_are_fused(fusion, seed, n, targets, shift, scale):
    cosine, plda = cosine_and_plda(seed, n, targets)[0]
    assert len(fusion.apply([scale * cosine + shift / 10, scale * plda + 20 * shift])) == n


def test_impostors_may_pile_up_on_a_systems_floor():
    rng, is_target = np.random.default_rng(0), np.arange(4000) < 400
    fusion = fit_fusion([np.logaddexp(rng.normal(12 * is_target - 6, 3), -6)], is_target)
    assert fusion.apply([np.logaddexp(rng.normal(-14, 3, 4000), -6)]).max() < 0


@pytest.mark.parametrize("name", ["fusion.txt", "fusion.bin"])
def test_saved_fusions_of_version_2_score_and_refuse(name):
    fusion = load_fusion(SAVED / "fusion_v2" / name)
    with pytest.warns(DataWarning, match="such as -999"):
        fused = fusion.apply([[0.0, 0.4, -999], [-5.0, 50, 50]])
    assert_allclose(fused, [-4.77251, 10.53358, 3.04138], atol=1e-4)
    with pytest.raises(InputError, match="swapped"):
        fusion.apply([[-5.0, 50], [0.0, 0.4]])


def test_a_fusion_of_version_1_is_saved_again_as_it_was(tmp_path):
    save_fusion(load_fusion(SAVED / "v2/fusion.bin"), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (SAVED / "v2/fusion.txt").read_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", ["enroll", "test"])
def test_qualities_in_other_units_are_pointed_out(side):
    scores, is_target = cosine_and_plda(0)
    pairs = np.random.default_rng(0).integers(50, size=(5000, 2))
    snr, seconds = np.linspace(0, 30, 50), np.linspace(2, 20, 50)
    fusion = fit_fusion(scores, is_target, pairs, **{f"{side}_quality": Quality(snr, seconds)})

    def fuse(snr, durations):
        return fusion.apply(scores, pairs, **{f"{side}_quality": Quality(snr, durations)})

    fuse(snr + 10, 3 * seconds)
    for factor in (100, 1000, 16000, 1 / 60):
        with pytest.warns(DataWarning, match=rf"{side} durations lie far .* against 2 to 20\."):
            fuse(snr, factor * seconds)
    with pytest.warns(DataWarning, match=f"{side} SNRs lie far"):
        fuse(snr + 60, seconds)
